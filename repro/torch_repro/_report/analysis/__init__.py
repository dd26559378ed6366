"""Writes an analysis as JSON, as lines for the terminal and as an HTML page."""
