"""Type inference, and the checks on devices."""
