"""The driver's side of `import`: finds and parses the scripts that torch's own tools write."""
