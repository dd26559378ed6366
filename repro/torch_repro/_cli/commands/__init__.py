"""The arguments and output of each command, in a module that is named after it and found by that name.

Each has `HELP` (None hides the command), `add_arguments(parser)` and `execute(args) -> Outcome`.
"""
