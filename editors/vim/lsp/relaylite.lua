-- For Neovim 0.11 and later: vim.lsp.enable("relaylite")
return {
  cmd = { "relaylite", "lsp" },
  filetypes = { "relay" },
}
