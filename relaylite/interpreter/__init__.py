"""The reference evaluator, and the memory spaces of devices."""
