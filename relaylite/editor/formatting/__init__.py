"""`relaylite fmt`: the canonical style of Relay text."""
