local Editor = require("editor")

local equal = Editor.equal

---Starts a job without a command line, and so in whatever mode the editor is in.
---@param editor Editor
local function start(editor, script)
  editor:lua("require('bghost').start(...)", { plugin = "shell", args = { script } })
end

---@type table<string, fun(editor: Editor)>
local T = {}

for mode, key in pairs({ i = "i", R = "R", c = ":" }) do
  T["a notification waits in bghost during mode " .. mode] = function(editor)
    editor:allow("Bash")
    editor:status()
    editor:keys(key)
    editor:await("vim.fn.mode()", mode)
    start(editor, "true")
    editor:task(1, "completed")
    equal(editor:status().unread, 1)
    -- The plugin holds none: it has not been sent.
    equal(editor:lua("return { shown, (require('bghost.typing').waiting()) }"), { {}, 0 })
    editor:keys("<Esc>")
    equal(editor:shown(1), "bghost: true: completed")
    equal(editor:status().unread, 0)
  end
end

T["a notification that is on its way waits too, unacknowledged"] = function(editor)
  editor:allow("Bash")
  editor:keys("i")
  editor:lua("require('bghost').request('queue/idle')")
  start(editor, "true")
  editor:await("require('bghost.typing').waiting()", 1)
  equal({ editor:status().unread, editor:lua("return shown") }, { 1, {} })
  editor:keys("<C-c>")
  equal(editor:shown(1), "bghost: true: completed")
  equal(editor:status().unread, 0)
end

T["monitors and schedules notify"] = function(editor)
  editor:allow("Bash")
  editor:command("Bghost monitor echo up")
  equal(editor:shown(1), "bghost: echo up\nup")
  equal(editor:shown(2), "bghost: echo up: completed")
  local schedule = { every_ms = 1000, once = true, prompt = "stretch" }
  editor:lua("require('bghost').start(...)", { name = "break", schedule = schedule })
  equal(editor:shown(3), "bghost: break: fired\nstretch")
end

T["questions come one at a time: a yes runs, and cancelling denies"] = function(editor)
  editor:allow()
  start(editor, "seq 1")
  editor:await("asked", { 'shell asks for Bash(seq 1) (its reason: "to run the script")' })
  start(editor, "seq 2")
  editor:status()
  equal(editor:lua("return #asked"), 1)
  editor:lua("choose('allow_once')")
  equal(editor:shown(1), "bghost: seq 1: completed")
  editor:await("#asked", 2)
  editor:lua("choose(nil)")
  assert(editor:shown(2):find("Bash(seq 2) is denied", 1, true), editor:shown(2))
end

T["a question waits while the user types, and hides nothing"] = function(editor)
  editor:allow()
  editor:keys("i")
  start(editor, "echo 'a\rb\226\128\174'")
  editor:await("require('bghost.typing').waiting()", 1)
  equal(editor:lua("return asked"), {})
  editor:keys("<Esc>")
  editor:await("#asked", 1)
  local prompt = editor:lua("return asked[1]")
  assert(prompt:find("a.+b.*202[eE]") and not prompt:find("[%c\128-\255]"), prompt)
end

T["a picker that fails says no, and the next question is still asked"] = function(editor)
  editor:allow()
  editor:lua("_G.spy, vim.ui.select = vim.ui.select, error")
  start(editor, "seq 1")
  assert(editor:shown(1):find("denied"))
  editor:lua("vim.ui.select = spy")
  start(editor, "seq 1")
  editor:await("#asked", 1)
end

return T
