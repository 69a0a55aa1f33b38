if vim.g.loaded_bghost then
  return
end
vim.g.loaded_bghost = true

vim.api.nvim_create_user_command("Bghost", function(call)
  require("bghost.commands").run(call.args)
end, {
  nargs = "*",
  desc = "Start, list, show and stop sandboxed tasks",
  complete = function(word, line, cursor)
    return require("bghost.commands").complete(word, line:sub(1, cursor))
  end,
})
