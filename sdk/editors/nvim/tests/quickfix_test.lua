local Editor = require("editor")

local equal = Editor.equal
local ENTRIES = [[vim.tbl_map(function(item)
  local name = item.bufnr > 0 and vim.fn.bufname(item.bufnr) or ""
  return ("%s|%d|%s"):format(name:gsub(".*/workspace/", ""), item.lnum, vim.trim(item.text))
end, vim.fn.getqflist())]]

---@type table<string, fun(editor: Editor)>
local T = {}

T["lines fill the list while the monitor runs, from stderr too"] = function(editor)
  editor:allow("Bash")
  editor:write("build", "echo 'a.c:1: one'; until [ -e go ]; do sleep 0.02; done\n" .. [[
    printf '\033[1mb.c:2:\033[0m two\n' >&2; sleep 600]])
  editor:command("setlocal errorformat=%f:%l:%m")
  editor:command("Bghost quickfix bash build")
  editor:await(ENTRIES, { "a.c|1|one" })
  editor:write("go", "")
  editor:await(ENTRIES, { "a.c|1|one", "b.c|2|two" })
  editor:command("Bghost stop " .. editor:task(1, "running"))
  equal(editor:shown(1), "bghost: bash build: stopped")
end

T["a message may span reads, and names start where the task did"] = function(editor)
  editor:allow("Bash")
  vim.fn.mkdir(editor.workspace .. "/src")
  editor:write("a.rs", "")
  local script = "echo 'error: bad'; until [ -e go ]; do sleep 0.02; done; echo '--> a.rs:7'"
  editor:lua("require('bghost').quickfix(...)", script, "%Eerror: %m,%Z--> %f:%l")
  editor:await(ENTRIES, { "|0|bad" })
  editor:command("cd src")
  editor:write("go", "")
  editor:shown(1)
  equal(editor:lua("return " .. ENTRIES), { "a.rs|7|bad" })
  local name = editor:lua("return vim.api.nvim_buf_get_name(vim.fn.getqflist()[1].bufnr)")
  equal(name, vim.uv.fs_realpath(editor.workspace) .. "/a.rs")
end

T["a burst loses nothing, and leaves the user's own list alone"] = function(editor)
  editor:allow("Bash")
  editor:lua([[
    require("bghost").quickfix("seq -f 'a.c:%g: bad' 3000", "%f:%l:%m")
    vim.fn.setqflist({ { text = "mine" } })
  ]])
  editor:shown(1)
  equal(editor:lua("return " .. ENTRIES), { "|0|mine" })
  equal(editor:lua("return vim.fn.getqflist({ nr = 1, size = 0 }).size"), 3000)
end

T["an entry cannot make a jump run a command"] = function(editor)
  editor:allow("Bash")
  editor:write("lines", "term://true:1: bad\nfine.c:2: good\n")
  editor:lua("require('bghost').quickfix('cat lines', '%f:%l:%m')")
  editor:shown(1)
  equal(editor:lua("return " .. ENTRIES), { "|1|bad", "fine.c|2|good" })
end

T["a denied monitor is explained"] = function(editor)
  editor:allow()
  editor:command("Bghost quickfix seq 1")
  editor:await("#asked", 1)
  editor:lua("choose('reject_once')")
  assert(editor:shown(1):find("Bash(seq 1) is denied", 1, true), editor:shown(1))
end

return T
