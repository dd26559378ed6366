"""Where a Bazel or Buck2 target starts: reads what the build has declared, and then runs the command."""
