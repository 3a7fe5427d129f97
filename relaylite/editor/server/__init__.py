"""`relaylite lsp`: the language server.

Only `protocol` and `positions` know the protocol. The rest works on offsets into the text.
"""
