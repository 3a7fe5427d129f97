"""Holding the values of one run to those of another."""
