"""Relay text to the IR, and back."""
