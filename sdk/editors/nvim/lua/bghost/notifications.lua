-- Notifications and errors, as messages.

local text = require("bghost.text")

local M = {}

local levels = vim.log.levels
local MAX_LINES = 10

---@param head string
---@param body string
---@param level integer
local function notify(head, body, level)
  local lines = vim.trim(body) == "" and {} or text.lines(vim.trim(body))
  if #lines > MAX_LINES then
    lines = { "…", unpack(lines, #lines - MAX_LINES + 1) }
  end
  table.insert(lines, 1, "bghost: " .. text.spelled(head))
  vim.notify(table.concat(lines, "\n"), level, { title = "bghost" })
end

---@param fault bghost.Fault
function M.fault(fault)
  local head, body = fault.message:match("([^\n]*)(.*)")
  notify(head, body, levels.ERROR)
end

---@param record bghost.Record
---@param tail string? The last of its output.
function M.ended(record, tail)
  local failed = record.status == "failed"
  local body = { record.error or record.result or failed and tail or "" }
  for _, denial in ipairs(record.denials) do
    table.insert(body, ("denied %s; fix: %s"):format(denial.request, denial.fix))
  end
  local head = ("%s: %s"):format(record.name, text.state(record))
  notify(head, table.concat(body, "\n"), failed and levels.ERROR or levels.INFO)
end

---@param news bghost.Notification
function M.show(news)
  if news.type == "finished" then
    M.ended(news, news.tail)
  elseif news.type == "event" then
    local lost = news.dropped > 0 and (" (%d dropped)"):format(news.dropped) or ""
    notify(news.name .. lost, table.concat(news.lines, "\n"), levels.INFO)
  elseif news.type == "fired" then
    notify(news.name .. ": fired", news.prompt or "", levels.INFO)
  else
    notify(news.name, news.text or "", levels.WARN)
  end
end

return M
