"""Asks workers to replay a case or a stored repro, and writes a failing case as a repro directory."""
