"""The entry point of Bazel and Buck2 targets: reads what the build has declared, and then runs the command."""
