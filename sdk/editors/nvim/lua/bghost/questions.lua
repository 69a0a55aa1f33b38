-- Permission questions, one at a time, and never where a keystroke of the user's could answer one.

local text = require("bghost.text")
local typing = require("bghost.typing")

local M = {}

-- A no comes first, since pickers choose the first on a stray Enter.
local ANSWERS = { "reject_once", "allow_once", "allow_always", "reject_always" }
local LABELS = {
  reject_once = "No",
  allow_once = "Yes, for this task",
  allow_always = "Yes, always in this workspace",
  reject_always = "No, never in this workspace",
}

---@class bghost.Asking
---@field question bghost.Question
---@field is_needed fun(): boolean
---@field reply fun(answer: string)

---The first is on the screen, or about to be.
---@type bghost.Asking[]
local queue = {}

local function ask_first()
  local first = queue[1]
  local function done(answer)
    if queue[1] ~= first then
      return
    end
    table.remove(queue, 1)
    first.reply(answer or "reject_once")
    if #queue > 0 then
      -- Scheduled, so that the picker has closed before the next opens.
      vim.schedule(function()
        typing.after(ask_first)
      end)
    end
  end
  local question = first.question
  local reason = question.reason and (' (its reason: "%s")'):format(question.reason) or ""
  local options = {
    prompt = text.spelled(("%s asks for %s%s"):format(question.plugin, question.request, reason)),
    kind = "bghost.permission",
    format_item = function(answer)
      return LABELS[answer]
    end,
  }
  -- CTRL-C in the built-in picker is an error.
  if not (first.is_needed() and pcall(vim.ui.select, ANSWERS, options, done)) then
    done()
  end
end

---@param asking bghost.Asking
function M.ask(asking)
  table.insert(queue, asking)
  if #queue == 1 then
    typing.after(ask_first)
  end
end

return M
