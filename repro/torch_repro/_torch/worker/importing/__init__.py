"""The worker's side of `import`: runs a script that torch's own tools wrote, and reads a case from it."""
