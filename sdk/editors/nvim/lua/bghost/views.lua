-- The buffers that show the table and a task's output.

local session = require("bghost.session")
local text = require("bghost.text")

local M = {}

---@type table<string, integer>
local buffers = {}

---Shows the scratch buffer of this name. Returns it if it is new.
---@param name string
---@return integer?
local function open(name)
  local known = buffers[name]
  if known and vim.api.nvim_buf_is_loaded(known) then
    vim.fn.win_gotoid(vim.fn.win_findbuf(known)[1])
    return nil
  end
  -- A scratch buffer has no modelines, no swap file and no file.
  local buffer = vim.api.nvim_create_buf(false, true)
  vim.api.nvim_buf_set_name(buffer, "bghost://" .. name)
  vim.bo[buffer].bufhidden, vim.bo[buffer].undolevels = "wipe", -1
  vim.bo[buffer].modifiable = false
  vim.api.nvim_open_win(buffer, true, { split = "below" })
  vim.keymap.set("n", "q", "<Cmd>close<CR>", { buffer = buffer, desc = "Close" })
  buffers[name] = buffer
  return buffer
end

---@param buffer integer
---@param from integer The lines from this one on are replaced.
---@param lines string[]
local function write(buffer, from, lines)
  vim.bo[buffer].modifiable = true
  vim.api.nvim_buf_set_lines(buffer, from, -1, false, lines)
  vim.bo[buffer].modifiable = false
end

---Shows a task's output, and follows it until the task ends or the buffer is closed.
---@param id string
function M.output(id)
  local buffer, split, complete = open(id), text.splitter(), 0
  if not buffer then
    return
  end
  local function read(offset)
    local params = { id = id, offset = offset, follow = true, text = false }
    session.request("task/output", params, function(fault, page)
      if fault or not vim.api.nvim_buf_is_loaded(buffer) then
        session.report(fault)
        return
      end
      local last = vim.api.nvim_buf_line_count(buffer)
      local lines, unfinished = split(vim.base64.decode(page.data))
      local from = complete
      complete = complete + #lines
      lines[#lines + 1] = unfinished ~= "" and unfinished or nil
      write(buffer, from, lines)
      for _, window in ipairs(vim.fn.win_findbuf(buffer)) do
        if vim.api.nvim_win_get_cursor(window)[1] == last then
          vim.api.nvim_win_set_cursor(window, { vim.api.nvim_buf_line_count(buffer), 0 })
        end
      end
      if not page.eof then
        read(page.offset)
      end
    end)
  end
  read(0)
end

---@param record bghost.Record
---@return string
function M.row(record)
  local name = text.spelled(record.name)
  return ("%s  %-8s  %-20s  %s"):format(record.id, record.kind, text.state(record), name)
end

---Shows the table, and keeps it up to date.
function M.tasks()
  local buffer, is_due = open("tasks"), false
  if not buffer then
    return
  end
  local function draw()
    is_due = false
    if vim.api.nvim_buf_is_loaded(buffer) then
      write(buffer, 0, vim.tbl_map(M.row, session.tasks()))
    end
  end
  draw()
  vim.api.nvim_create_autocmd("User", {
    group = vim.api.nvim_create_augroup("bghost.tasks", {}),
    pattern = "BghostChanged",
    callback = function()
      if not is_due then
        is_due = true
        vim.schedule(draw)
      end
    end,
  })
  local function map(key, desc, action)
    vim.keymap.set("n", key, function()
      local id = vim.api.nvim_get_current_line():match("^%w+")
      return id and action(id)
    end, { buffer = buffer, desc = desc })
  end
  map("<CR>", "Show the task's output", M.output)
  map("x", "Stop the task", function(id)
    session.request("task/stop", { id = id })
  end)
end

return M
