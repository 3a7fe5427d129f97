"""What an editor uses: the lexer, the formatter and the language server."""
