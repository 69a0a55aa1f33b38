-- A headless Neovim with the plugin, a home and a workspace of its own, driven by real keys.

local NVIM = assert(vim.env.NVIM_BIN, "NVIM_BIN must name Neovim")
local BGHOST = assert(vim.env.BGHOST, "BGHOST must name the binary")
local PLUGIN = vim.fs.dirname(vim.fs.dirname(vim.fs.abspath(arg[0])))
---It only turns a hang into a failure.
local DEADLINE_MS = 30000

---Keeps what the user would see, and lets a test answer questions.
local SPIES = [[
  _G.shown, _G.asked = {}, {}
  vim.notify = function(text) table.insert(shown, text) end
  vim.ui.select = function(items, options, choose)
    table.insert(asked, options.prompt)
    _G.choices, _G.choose = items, choose
  end
]]

---@class Editor
---@field workspace string
---@field private channel integer
local Editor = {}
Editor.__index = Editor
Editor.WORKER = vim.fs.normalize(PLUGIN .. "/../../../target/guests/worker.wasm")

function Editor.equal(actual, expected)
  if not vim.deep_equal(actual, expected) then
    error(("got %s, expected %s"):format(vim.inspect(actual), vim.inspect(expected)), 2)
  end
end

---@return Editor
function Editor.new()
  local root = vim.fn.tempname()
  local self = setmetatable({ workspace = root .. "/workspace" }, Editor)
  vim.fn.mkdir(self.workspace, "p")
  local argv = { vim.fs.abspath(NVIM), "--clean", "-n", "--embed", "--headless" }
  self.channel = vim.fn.jobstart(vim.list_extend(argv, { "--cmd", "set rtp^=$PLUGIN" }), {
    rpc = true,
    cwd = self.workspace,
    clear_env = true,
    env = {
      PATH = vim.env.PATH,
      HOME = root .. "/user",
      BGHOST_HOME = root .. "/home",
      PLUGIN = PLUGIN,
    },
  })
  self:lua(SPIES)
  return self
end

function Editor:close()
  vim.fn.jobstop(self.channel)
  vim.fn.jobwait({ self.channel })
end

---@return any
function Editor:lua(code, ...)
  return vim.rpcrequest(self.channel, "nvim_exec_lua", code, { ... })
end

---Sets the plugin up with these rules.
function Editor:allow(...)
  local args = {}
  for _, rule in ipairs({ ... }) do
    vim.list_extend(args, { "--allow", rule })
  end
  self:lua("require('bghost').setup(...)", { command = vim.fs.abspath(BGHOST), args = args })
end

function Editor:keys(keys)
  vim.rpcrequest(self.channel, "nvim_input", keys)
end

function Editor:command(line)
  self:lua("vim.cmd(...)", line)
end

---Waits until `probe`, a function or an expression for the editor, gives `expected`.
function Editor:await(probe, expected)
  local actual
  vim.wait(DEADLINE_MS, function()
    actual = type(probe) == "function" and probe() or self:lua("return " .. probe)
    return vim.deep_equal(actual, expected)
  end, 10)
  if not vim.deep_equal(actual, expected) then
    local seen = vim.inspect({ actual, self:lua("return { shown, vim.v.errmsg }") })
    error(("got %s, expected %s"):format(seen, vim.inspect(expected)), 2)
  end
end

---Waits for the `n`th message, and returns it.
---@return string
function Editor:shown(n)
  self:await(("#shown >= %d"):format(n), true)
  return self:lua("return shown[...]", n)
end

---Waits until the `n`th task has this status, and returns its ID.
---@return string
function Editor:task(n, status)
  self:await(("(require('bghost').tasks()[%d] or {}).status"):format(n), status)
  return self:lua("return require('bghost').tasks()[...].id", n)
end

---bghost's own account. All that it sent before has been handled when this returns.
---@return { pid: integer, unread: integer }
function Editor:status()
  self:lua([[
    _G.status = nil
    require("bghost").request("session/status", nil, function(_, result) _G.status = result end)
  ]])
  self:await("status ~= nil", true)
  return self:lua("return status")
end

function Editor:write(name, text)
  local file = assert(io.open(vim.fs.joinpath(self.workspace, name), "wb"))
  file:write(text)
  file:close()
end

return Editor
