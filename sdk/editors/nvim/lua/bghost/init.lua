-- The plugin's Lua interface. See `:help bghost`.

local session = require("bghost.session")

local M = {}

M.request = session.request
M.tasks = session.tasks
M.close = session.close

---Sets the options. They take effect when bghost next starts.
---@param config bghost.Config?
function M.setup(config)
  config = config or {}
  for key in pairs(config) do
    assert(key == "command" or key == "args" or key == "cwd", "bghost has no option " .. key)
  end
  vim.validate("command", config.command, "string", true)
  vim.validate("args", config.args, "table", true)
  vim.validate("cwd", config.cwd, "string", true)
  session.config = config
end

---Starts a task in the background, in the current folder unless `spec` says otherwise.
---@param spec bghost.Spec
---@param callback bghost.Callback? Gets its first record. Without one, a refusal is shown.
function M.start(spec, callback)
  local defaults = { background = true, cwd = vim.fn.getcwd() }
  session.request("task/start", vim.tbl_extend("keep", spec, defaults), callback)
end

---Runs a script as a monitor, and fills a new quickfix list from its lines as they come.
---@param script string
---@param errorformat string? The default is the current buffer's.
---@param spec bghost.Spec? More settings, such as `monitor.filters`.
function M.quickfix(script, errorformat, spec)
  require("bghost.quickfix").fill(
    vim.tbl_extend("keep", { plugin = "shell", args = { script } }, spec or {}, {
      name = vim.fn.strcharpart(script, 0, 60),
      cwd = vim.fn.getcwd(),
      monitor = vim.empty_dict(),
      persistent = true,
    }),
    errorformat or vim.bo.errorformat ~= "" and vim.bo.errorformat or vim.go.errorformat
  )
end

---Stops a task with all that it started.
---@param id string
function M.stop(id)
  session.request("task/stop", { id = id })
end

---Shows a task's output in a window.
---@param id string Any unique start of its ID.
function M.output(id)
  session.request("task/get", { id = id }, function(fault, record)
    if record then
      require("bghost.views").output(record.id)
    else
      session.report(fault)
    end
  end)
end

return M
