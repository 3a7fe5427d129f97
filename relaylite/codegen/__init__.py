"""From fused functions to source code. The hand-written C is in `c/`."""
