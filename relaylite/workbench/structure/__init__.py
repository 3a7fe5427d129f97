"""Programs as bare graphs, and which of their nodes correspond."""
