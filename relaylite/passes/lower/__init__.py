"""Passes that only serve code generation. Their names and their output are free to change."""
