-- Runs every *_test.lua beside it: `nvim --clean -l tests/run.lua [PATTERN]`.

local here = vim.fs.dirname(vim.fs.abspath(arg[0]))
package.path = here .. "/?.lua;" .. package.path
local Editor = require("editor")

local ran, failed = 0, 0
for _, file in ipairs(vim.fn.glob(here .. "/*_test.lua", true, true)) do
  for name, test in vim.spairs(dofile(file)) do
    if name:find(arg[1] or "") then
      local editor = Editor.new()
      local ok, problem = pcall(function()
        test(editor)
        Editor.equal(editor:lua("return vim.v.errmsg"), "")
      end)
      editor:close()
      ran, failed = ran + 1, failed + (ok and 0 or 1)
      io.write(ok and "ok    " or "FAIL  ", name, ok and "" or "\n" .. problem, "\n")
    end
  end
end
io.write(("%d tests, %d failed\n"):format(ran, failed))
vim.cmd.cquit({ count = (ran == 0 or failed > 0) and 1 or 0 })
