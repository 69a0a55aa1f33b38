-- Keeping out of the user's way while they type.

local M = {}

---@type fun()[]
local held = {}

---Whether the user is in Insert, Replace or Command-line mode, or in a CTRL-O from one.
---@return boolean
function M.now()
  local mode = vim.api.nvim_get_mode().mode
  return mode:find("^[iRc]") ~= nil or mode:find("^ni") ~= nil
end

local function release()
  while #held > 0 and not M.now() do
    table.remove(held, 1)()
  end
end

---Calls `action` as soon as the user is not typing, after those that already wait.
---@param action fun()
function M.after(action)
  table.insert(held, action)
  release()
end

---How many actions wait.
---@return integer
function M.waiting()
  return #held
end

---Calls `changed` when the user starts or stops typing. It replaces the one before.
---@param changed fun(typing: boolean)
function M.watch(changed)
  local was = M.now()
  vim.api.nvim_create_autocmd("ModeChanged", {
    group = vim.api.nvim_create_augroup("bghost.typing", {}),
    callback = function()
      if was ~= M.now() then
        was = not was
        changed(was)
        vim.schedule(release)
      end
    end,
  })
end

return M
