"""Small parts that any package may use. They know nothing of runs."""
