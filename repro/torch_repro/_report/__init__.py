"""Writes results for people: standalone.py, report.md and the page of an analysis."""
