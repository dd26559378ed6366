"""The command line: parses arguments and writes to the terminal. The work is done in `_commands`."""
