-- A monitor whose lines fill a quickfix list.

local notifications = require("bghost.notifications")
local session = require("bghost.session")
local text = require("bghost.text")
local typing = require("bghost.typing")

local M = {}

---All lines are parsed each time, since a message may span them. These bound that work.
local MAX_LINES, REFRESH_MS = 5000, 100

---@param lines string[]
---@param errorformat string
---@param cwd string What relative names start from, whatever `:cd` has done since.
---@return table[]
local function parse(lines, errorformat, cwd)
  -- A task's lines have no control characters, so only the first can match this pattern.
  local items = vim.fn.getqflist({
    efm = "%D\1%f," .. errorformat,
    lines = vim.list_extend({ "\1" .. cwd }, lines),
  }).items
  table.remove(items, 1)
  for _, item in ipairs(items) do
    -- A jump to a name such as term://… or scp://… would run a command outside the sandbox.
    if item.bufnr > 0 and vim.api.nvim_buf_get_name(item.bufnr):find("^%a[%w+.-]*:/") then
      item.bufnr, item.valid = 0, 0
    end
  end
  return items
end

---@param spec bghost.Spec It has `cwd`, `name` and `monitor`.
---@param errorformat string
function M.fill(spec, errorformat)
  vim.fn.setqflist({}, " ", { nr = "$", title = "bghost: " .. text.spelled(spec.name) })
  local list, lines, is_due = vim.fn.getqflist({ id = 0 }).id, {}, false
  local streams = {}

  local function refresh()
    is_due = false
    -- `u` keeps the user's place in the list.
    vim.fn.setqflist({}, "u", { id = list, items = parse(lines, errorformat, spec.cwd) })
  end

  local function read(stream, bytes)
    streams[stream] = streams[stream] or text.splitter()
    vim.list_extend(lines, (streams[stream](stream == "notice" and bytes .. "\n" or bytes)))
    if #lines > MAX_LINES then
      lines = vim.list_slice(lines, #lines - MAX_LINES + 1)
    end
    if not is_due then
      is_due = true
      vim.defer_fn(refresh, REFRESH_MS)
    end
  end

  session.stream(spec, read, function(fault, record)
    for _, split in pairs(streams) do
      local _, open = split("")
      lines[#lines + 1] = open ~= "" and open or nil
    end
    if record then
      typing.after(function()
        refresh()
        notifications.ended(record)
      end)
    else
      session.report(fault)
    end
  end)
end

return M
