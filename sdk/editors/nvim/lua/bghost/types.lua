---@meta
-- The parts of the protocol that the plugin reads. A null arrives as nil.

---@class bghost.Config
---@field command? string The program. The default is `bghost`.
---@field args? string[] What follows `serve`, such as `{ "--allow", "Bash(make *)" }`.
---@field cwd? string A folder in the workspace. The default is the current one at first use.

---@alias bghost.Spec table<string, any> The params of `task/start`.
---@alias bghost.Status "queued"|"scheduled"|"running"|"asking"|"completed"|"failed"|"stopped"

---@class bghost.Record
---@field id string
---@field name string
---@field kind "job"|"monitor"|"schedule"
---@field status bghost.Status
---@field cause? string Why it ended, once it has.
---@field exit_code? integer
---@field result? string
---@field error? string
---@field progress? { done: integer, total?: integer, text: string }
---@field denials { request: string, fix: string }[]
---@field request? integer In `task/changed`, the request that started it.

---@class bghost.Notification: bghost.Record
---@field seq integer
---@field task string
---@field type "finished"|"event"|"fired"|"notice"
---@field tail? string
---@field lines? string[]
---@field dropped? integer
---@field prompt? string
---@field started? string
---@field text? string

---@class bghost.Question
---@field task string
---@field plugin string
---@field request string
---@field reason? string

---@class bghost.Fault
---@field code? integer The protocol's code. There is none if the process has ended.
---@field message string

---@alias bghost.Callback fun(fault: bghost.Fault?, result: any)
