"""What runs in a worker process. `server` receives the tasks, and `handlers` has the function for each."""
