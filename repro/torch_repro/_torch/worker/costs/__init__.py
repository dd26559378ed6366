"""Measures what a case costs when it is compiled: its time, its memory and its compile time."""
