"""Example Loom scripts, and the tasks that they run."""
