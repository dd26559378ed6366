"""A case is a graph with its inputs and state, as plain data. This package prints, parses and edits cases."""
