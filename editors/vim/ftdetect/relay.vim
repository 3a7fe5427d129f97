autocmd BufNewFile,BufRead *.rly,*.relay setfiletype relay
