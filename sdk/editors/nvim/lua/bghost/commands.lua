-- `:Bghost` and its subcommands.

local bghost = require("bghost")
local notifications = require("bghost.notifications")
local views = require("bghost.views")

local M = {}

---@class bghost.Command
---@field run fun(rest: string)
---@field needs? string What must follow it.
---@field tasks? fun(): bghost.Record[] The tasks whose ID may follow it.

---A command that takes a task, and lets the user pick one if they name none.
---@param tasks fun(): bghost.Record[]
---@param action fun(id: string)
---@return bghost.Command
local function on_task(tasks, action)
  local function run(id)
    if id ~= "" then
      return action(id)
    elseif #tasks() == 0 then
      return vim.notify("bghost: there is no such task", vim.log.levels.WARN)
    end
    local options = { prompt = "Task", kind = "bghost.task", format_item = views.row }
    vim.ui.select(tasks(), options, function(record)
      if record then
        action(record.id)
      end
    end)
  end
  return { run = run, tasks = tasks }
end

local function unfinished()
  return vim.tbl_filter(function(record)
    return not record.cause
  end, bghost.tasks())
end

---A command that hands the rest of its line to a built-in plugin.
---@param plugin string
---@param needs string
---@param monitor table?
---@return bghost.Command
local function built_in(plugin, needs, monitor)
  local function run(rest)
    bghost.start({ plugin = plugin, args = { rest }, monitor = monitor })
  end
  return { run = run, needs = needs }
end

---Splits at white space that no backslash escapes, as Vim's own commands do.
---@param line string
---@return string[]
local function words(line)
  return vim.tbl_map(function(word)
    return (word:gsub("\\(%s)", "%1"))
  end, vim.fn.split(line, [[\\\@<!\s\+]]))
end

---@type table<string, bghost.Command>
local COMMANDS = {
  sh = built_in("shell", "a script"),
  agent = built_in("agent", "a prompt"),
  monitor = built_in("shell", "a script", vim.empty_dict()),
  quickfix = { needs = "a script", run = bghost.quickfix },
  run = {
    needs = "a plugin",
    run = function(rest)
      local args = words(rest)
      local plugin = table.remove(args, 1)
      bghost.start({ plugin = plugin, args = #args > 0 and args or nil })
    end,
  },
  tasks = { run = views.tasks },
  logs = on_task(bghost.tasks, bghost.output),
  stop = on_task(unfinished, bghost.stop),
  close = { run = bghost.close },
}

local NAMES = vim.fn.sort(vim.tbl_keys(COMMANDS))

---@param line string What follows `:Bghost`.
function M.run(line)
  local name, rest = line:match("^(%S*)%s*(.*)")
  local command = COMMANDS[name == "" and "tasks" or name]
  if not command then
    notifications.fault({ message = ("%s is none of %s"):format(name, table.concat(NAMES, ", ")) })
  elseif command.needs and rest == "" then
    notifications.fault({ message = ("%s needs %s"):format(name, command.needs) })
  else
    command.run(vim.trim(rest))
  end
end

---@param word string
---@param line string The command line up to the cursor.
---@return string[]
function M.complete(word, line)
  local name, choices = line:match("Bg%a*%s+(%S+)%s"), NAMES
  if name then
    local tasks = (COMMANDS[name] or {}).tasks
    if not tasks then
      return vim.fn.getcompletion(word, "file")
    end
    choices = vim.tbl_map(function(record)
      return record.id
    end, tasks())
  end
  return vim.tbl_filter(function(choice)
    return vim.startswith(choice, word)
  end, choices)
end

return M
