"""Reduces graphs. `order` says which of two is simpler, and `passes` lists the edits that are tried."""
