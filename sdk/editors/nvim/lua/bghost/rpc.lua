-- JSON-RPC on the stdio of a process. Every callback runs on the main loop, in order.

---@class bghost.Handlers
---@field message fun(method: string, params: any, id: integer?) What the process sends unasked.
---@field fault fun(fault: bghost.Fault) An error that no callback takes.
---@field exit fun(fault: bghost.Fault)

---@class bghost.Rpc
---@field package process vim.SystemObj
---@field package handlers bghost.Handlers
---@field package pending table<integer, bghost.Callback>
---@field package last_id integer
---@field package ended? boolean
local Rpc = {}
Rpc.__index = Rpc

---Throws if the program cannot be run.
---@param argv string[]
---@param cwd string?
---@param handlers bghost.Handlers
---@return bghost.Rpc
function Rpc.spawn(argv, cwd, handlers)
  local self = setmetatable({ handlers = handlers, pending = {}, last_id = 0 }, Rpc)
  local open = ""
  local function read(_, piece)
    local lines = vim.split(open .. (piece or ""), "\n", { plain = true })
    open = table.remove(lines)
    for _, line in ipairs(lines) do
      -- One each, so that an error in a handler loses no other message.
      vim.schedule(function()
        self:receive(line)
      end)
    end
  end
  local function exit(result)
    self.ended = true
    local how = result.signal ~= 0 and "signal " .. result.signal or "code " .. result.code
    local fault = { message = vim.trim(("ended with %s\n%s"):format(how, result.stderr or "")) }
    handlers.exit(fault)
    for _, callback in pairs(self.pending) do
      callback(fault)
    end
  end
  local options = { cwd = cwd, stdin = true, stdout = read }
  self.process = vim.system(argv, options, vim.schedule_wrap(exit))
  return self
end

---@param method string
---@param params table?
---@param callback bghost.Callback
---@return integer id
function Rpc:request(method, params, callback)
  self.last_id = self.last_id + 1
  self.pending[self.last_id] = callback
  -- An empty table would be encoded as a list.
  self:send({ id = self.last_id, method = method, params = params and next(params) and params })
  return self.last_id
end

---@param message table
function Rpc:send(message)
  message.jsonrpc = "2.0"
  if not self.ended then
    self.process:write(vim.json.encode(message) .. "\n")
  end
end

---Closes the input, which ends every task.
function Rpc:close()
  self.ended = true
  self.process:write(nil)
end

---@package
---@param line string
function Rpc:receive(line)
  local message = vim.json.decode(line, { luanil = { object = true } })
  local callback = self.pending[message.id]
  if message.method then
    self.handlers.message(message.method, message.params, message.id)
  elseif callback then
    self.pending[message.id] = nil
    callback(message.error, message.result)
  elseif message.error then
    self.handlers.fault(message.error)
  end
end

return Rpc
