"""The operators: one class for each, one module for each family."""
