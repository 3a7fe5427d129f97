"""Patterns written in Relay, and finding them in programs."""
