# The globals that selene should know. lua-language-server checks their use.
base: lua51
globals:
  vim:
    any: true
