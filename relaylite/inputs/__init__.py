"""The values for a call: those that the user gives, and those that are drawn."""
