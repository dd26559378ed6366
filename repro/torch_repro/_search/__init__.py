"""The search for a simpler case with the same failure. It knows nothing about graphs.

A `domain` says what a case is, `problem` finds out whether one still fails, and `search` decides what to try next.
"""
