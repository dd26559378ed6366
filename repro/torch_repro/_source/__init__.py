"""A case of the stage `source`, which is the user's Python with the state of some calls, as plain data."""
