"""What each command does, in a module of its own. They return plain results, and print nothing but progress."""
