-- The one `bghost serve`, started when it is first needed, and a copy of its table.

local Rpc = require("bghost.rpc")
local notifications = require("bghost.notifications")
local questions = require("bghost.questions")
local typing = require("bghost.typing")

local M = {}

---@type bghost.Config
M.config = {}

---@type bghost.Rpc?
local current
---Oldest first.
---@type string[]
local order = {}
---@type table<string, bghost.Record>
local records = {}

---@alias bghost.Reader fun(stream: "stdout"|"stderr"|"notice", bytes: string)
---Who takes a foreground task's output: by its request's ID, and then by its own.
---@type table<integer|string, bghost.Reader>
local readers = {}
---By task, output that has overtaken the `task/changed` that says whose it is.
---@type table<string, { stream: string, data: string }[]>
local unclaimed = {}

---@param id string
---@param reader bghost.Reader?
local function hand_over(id, reader)
  if reader then
    for _, piece in ipairs(unclaimed[id] or {}) do
      reader(piece.stream, vim.base64.decode(piece.data))
    end
    readers[id], unclaimed[id] = reader, nil
  end
end

---@param record bghost.Record
local function changed(record)
  if not records[record.id] then
    table.insert(order, record.id)
  end
  records[record.id] = record
  hand_over(record.id, readers[record.request])
  vim.api.nvim_exec_autocmds("User", { pattern = "BghostChanged", data = record, modeline = false })
end

---@param fault bghost.Fault
local function show(fault)
  typing.after(function()
    notifications.fault(fault)
  end)
end

---Shows a refusal. The end of the process is shown once, and not for each open request.
---@param fault bghost.Fault?
function M.report(fault)
  if fault and fault.code then
    show(fault)
  end
end

local function ignore() end

---@param rpc bghost.Rpc
---@param method string
---@param params any
---@param id integer?
local function receive(rpc, method, params, id)
  if method == "task/changed" then
    changed(params)
  elseif method == "task/data" then
    unclaimed[params.id] = vim.list_extend(unclaimed[params.id] or {}, { params })
    hand_over(params.id, readers[params.id])
  elseif method == "queue/notification" then
    -- It may have been on its way when `queue/busy` was sent.
    typing.after(function()
      notifications.show(params)
      rpc:request("queue/ack", { seq = params.seq }, ignore)
    end)
  elseif method == "permission/request" then
    questions.ask({
      question = params,
      is_needed = function()
        return current == rpc and not (records[params.task] or {}).cause
      end,
      reply = function(answer)
        rpc:send({ id = id, result = answer })
      end,
    })
  end
end

---@return bghost.Rpc
local function connect()
  local argv = { M.config.command or "bghost", "serve", unpack(M.config.args or {}) }
  local rpc
  rpc = Rpc.spawn(argv, M.config.cwd, {
    message = function(...)
      if current == rpc then
        receive(rpc, ...)
      end
    end,
    fault = M.report,
    exit = function(fault)
      if current == rpc then
        M.close()
        show(fault)
      end
    end,
  })
  rpc:request("initialize", { prompts = true, changes = true }, ignore)
  local function hold(is_typing)
    if current == rpc then
      rpc:request(is_typing and "queue/busy" or "queue/idle", nil, ignore)
    end
  end
  current = rpc
  hold(typing.now())
  typing.watch(hold)
  return rpc
end

---Calls any method of the protocol. Without a callback, a refusal is shown.
---@param method string
---@param params table?
---@param callback bghost.Callback?
---@return integer? id
function M.request(method, params, callback)
  local started, problem = pcall(current and ignore or connect)
  if not (started and current) then
    local fault = { message = ("cannot run %s\n%s"):format(M.config.command or "bghost", problem) }
    show(fault)
    return callback and callback(fault)
  end
  return current:request(method, params, callback or M.report)
end

---Runs a task in the foreground, where none of its output is dropped.
---@param spec bghost.Spec
---@param reader bghost.Reader
---@param callback bghost.Callback
function M.stream(spec, reader, callback)
  local caller = { console = vim.empty_dict() }
  local params = vim.tbl_extend("force", spec, { background = false, caller = caller })
  local id = M.request("task/start", params, function(fault, record)
    if record then
      hand_over(record.id, reader)
    end
    for key, other in pairs(readers) do
      readers[key] = other ~= reader and other or nil
    end
    callback(fault, record)
  end)
  if id then
    readers[id] = reader
  end
end

---Every task, oldest first.
---@return bghost.Record[]
function M.tasks()
  return vim.tbl_map(function(id)
    return records[id]
  end, order)
end

---Ends the session with its tasks. The next request starts another.
function M.close()
  if current then
    current:close()
  end
  current, order, records, readers, unclaimed = nil, {}, {}, {}, {}
  vim.api.nvim_exec_autocmds("User", { pattern = "BghostChanged", modeline = false })
end

return M
