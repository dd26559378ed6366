"""Writes live Python objects and the user's code as a case of the stage `source`. It uses no pickle."""
