"""What the tasks for a case of the stage `source` do."""
