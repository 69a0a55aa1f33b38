-- Making what tasks say safe to show.

local M = {}

---One line of output, without escape sequences, control characters or changes of direction.
---@param line string
---@return string
function M.clean(line)
  line = line
    :gsub("\27%[[0-?]*[ -/]*[@-~]", "")
    :gsub("\27%][^\7\27]*[\7\27]\\?", "")
    :gsub("\27[()].", "")
  -- Of a line that is redrawn, the last state counts.
  local states = vim.split(line, "\r", { plain = true, trimempty = true })
  return (
    (states[#states] or "")
      :gsub("[%z\1-\8\10-\31\127]", "")
      :gsub("\194[\128-\159]", "")
      :gsub("\226\128[\170-\174]", "")
      :gsub("\226\129[\166-\169]", "")
  )
end

---@param text string
---@return string[]
function M.lines(text)
  return vim.tbl_map(M.clean, vim.split(text, "\n", { plain = true }))
end

---One line that hides nothing: what `clean` would drop is spelled out, as `^M` or `<202e>`.
---@param text string
---@return string
function M.spelled(text)
  return vim.fn.strtrans((text:gsub("%z", "^@")))
end

local MAX_LINE = 16384

---Makes a function that takes a stream piece by piece. It returns the lines that each piece
---completes, and the one that is still open.
---@return fun(piece: string): string[], string
function M.splitter()
  local open = ""
  return function(piece)
    local lines = vim.split(open .. piece, "\n", { plain = true })
    open = table.remove(lines):sub(-MAX_LINE)
    return vim.tbl_map(M.clean, lines), M.clean(open)
  end
end

---How a task stands, in a few words.
---@param record bghost.Record
---@return string
function M.state(record)
  local progress = record.progress
  if record.cause == "exit" and record.exit_code ~= 0 then
    return ("%s (exit %s)"):format(record.status, record.exit_code)
  elseif record.cause and record.cause ~= "exit" and record.cause ~= "stop" then
    return ("%s (%s)"):format(record.status, record.cause)
  elseif progress and not record.cause then
    return ("%s (%d/%s)"):format(record.status, progress.done, progress.total or "?")
  end
  return record.status
end

return M
