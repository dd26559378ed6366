"""What a failure is, when two failures are one bug, and what a replay says about a recorded one."""
