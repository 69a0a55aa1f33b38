local Editor = require("editor")

local equal = Editor.equal
local LINES = "vim.api.nvim_buf_get_lines(0, 0, -1, true)"

---@type table<string, fun(editor: Editor)>
local T = {}

T["bghost starts only when a task needs it, and ends with Neovim"] = function(editor)
  equal(editor:lua("return package.loaded.bghost"), vim.NIL)
  editor:allow("Bash")
  editor:command("Bghost tasks")
  equal(editor:lua("return vim.api.nvim_get_proc_children(vim.fn.getpid())"), {})

  local other = Editor.new()
  other:allow("Bash")
  other:command("Bghost sh sleep 600")
  other:task(1, "running")
  local pid = other:status().pid
  other:close()
  editor:await(function()
    local found, stat = pcall(vim.fn.readfile, ("/proc/%d/stat"):format(pid))
    return found and not stat[1]:find("%) Z ") and "alive" or "gone"
  end, "gone")
end

T["a script goes as typed, and its failure is shown"] = function(editor)
  editor:allow("Bash")
  editor:keys(':Bghost sh echo "%  #" | cat; exit 3<CR>')
  equal(editor:shown(1):match(": failed.*"), ": failed (exit 3)\n%  #")
end

T["a plugin gets its arguments"] = function(editor)
  editor:allow("Plugin")
  editor:command("Bghost run " .. Editor.WORKER:gsub(" ", "\\ ") .. [[ result two\ words]])
  equal(editor:shown(1), "bghost: worker: completed\ntwo words")
end

T["an agent's answer is shown"] = function(editor)
  local model = assert(vim.uv.new_tcp())
  model:bind("127.0.0.1", 0)
  model:listen(1, function()
    local client, request = assert(vim.uv.new_tcp()), ""
    model:accept(client)
    client:read_start(function(_, piece)
      request = request .. (piece or "")
      if piece and request:find("Where is it?", 1, true) then
        request = ""
        local choice = '{"delta": {"content": "Here."}, "finish_reason": "stop"}'
        local body = ('data: {"choices": [%s]}\n\ndata: [DONE]\n\n'):format(choice)
        local head = "HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\nContent-Length: "
        client:write(head .. #body .. "\r\n\r\n" .. body)
      end
    end)
  end)
  local url = ("http://127.0.0.1:%d/v1"):format(model:getsockname().port)
  editor:lua("vim.env.OPENAI_API_KEY, vim.env.OPENAI_BASE_URL = 'none', ...", url)
  editor:allow()
  editor:command("Bghost agent Where is it?")
  equal(editor:shown(1):match("completed.*"), "completed\nHere.")
  model:close()
end

T["the table is live, and its keys show output and stop"] = function(editor)
  editor:allow("Bash")
  editor:command("Bghost")
  editor:lua("require('bghost').start(...)", {
    plugin = "shell",
    args = { "echo up; sleep 600" },
    name = "server",
  })
  local row = editor:task(1, "running") .. "  job       %-20s  server"
  editor:await(LINES, { row:format("running") })
  editor:keys("<CR>")
  editor:await(LINES, { "up" })
  editor:keys("q")
  editor:command("Bghost tasks")
  editor:keys("x")
  editor:await(LINES, { row:format("stopped") })
end

T["stop takes an ID, completes one, or lets the user pick"] = function(editor)
  editor:allow("Bash")
  editor:command("Bghost monitor sleep 600")
  local first = editor:task(1, "running")
  editor:command("Bghost monitor sleep 601")
  local second = editor:task(2, "running")
  editor:command("Bghost stop " .. first)
  editor:task(1, "stopped")
  equal(editor:lua("return vim.fn.getcompletion('Bghost st', 'cmdline')"), { "stop" })
  equal(editor:lua("return vim.fn.getcompletion('Bghost stop ', 'cmdline')"), { second })
  editor:command("Bghost stop")
  editor:lua("choose(choices[1])")
  editor:task(2, "stopped")
end

T["output is followed, through an open line and a split character"] = function(editor)
  editor:allow("Bash")
  local script = [[printf 'one\ncaf\xc3'; read -r; printf '\xa9\nend']]
  editor:lua("require('bghost').start(...)", { plugin = "shell", args = { script }, stdin = true })
  local id = editor:task(1, "running")
  editor:command("Bghost logs " .. id)
  editor:await(LINES, { "one", "caf\195" })
  editor:lua("require('bghost').request('task/send', ...)", { id = id, text = "" })
  editor:await(LINES, { "one", "café", "end" })
  equal(editor:lua("return vim.fn.line('.')"), 3)
end

T["output stays text"] = function(editor)
  editor:allow("Bash")
  local noise = "\27[31mred\27[0m\27]0;title\7\0\7\194\155\226\128\174\t!\r\n1%\r99%\n"
  editor:write("noise", noise .. "vim: set tabstop=3:\n")
  editor:command("set modeline")
  editor:command("Bghost sh cat noise; false")
  local lines = { "red\t!", "99%", "vim: set tabstop=3:" }
  equal(editor:shown(1):gsub("[\t\n]", ""):find("[%c\128-\255]"), nil)
  editor:command("Bghost logs " .. editor:task(1, "failed"))
  editor:await(LINES, lines)
  editor:command("doautocmd BufRead")
  equal(editor:lua("return vim.bo.tabstop"), 8)
end

T["wrong commands and refusals are explained"] = function(editor)
  editor:allow()
  for n, case in ipairs({
    { "shh ls", "shh is none of agent, " },
    { "sh", "sh needs a script" },
    { "run missing.wasm", "missing.wasm" },
    { "logs nothing", "nothing" },
    { "stop", "no such task" },
    { "sh echo \255", "not JSON" },
  }) do
    editor:command("Bghost " .. case[1])
    assert(editor:shown(n):find(case[2], 1, true), editor:shown(n))
  end
end

T["a missing program and a bad rule are explained"] = function(editor)
  editor:lua("require('bghost').setup({ command = ... })", editor.workspace .. "/missing")
  editor:command("Bghost sh true")
  assert(editor:shown(1):find("cannot run .*ENOENT"), editor:shown(1))
  editor:allow("Bsh(make)")
  editor:command("Bghost sh true")
  assert(editor:shown(2):find("ended with code .*Bsh"), editor:shown(2))
end

T["a death is shown once, and the next command starts anew"] = function(editor)
  editor:allow("Bash")
  editor:command("Bghost quickfix sleep 600")
  editor:task(1, "running")
  vim.uv.kill(editor:status().pid, "sigkill")
  equal(editor:shown(1), "bghost: ended with signal 9")
  editor:command("Bghost sh true")
  equal(editor:shown(2), "bghost: true: completed")
  editor:command("Bghost close")
  editor:command("Bghost sh false")
  equal(editor:shown(3), "bghost: false: failed (exit 1)")
  equal(editor:lua("return #require('bghost').tasks()"), 1)
end

return T
