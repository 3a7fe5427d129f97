"""Tensor files, and writing files safely."""
