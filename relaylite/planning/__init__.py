"""From a fused program to plans, for any target."""
