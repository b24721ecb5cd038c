"""What a worker keeps and logs of an exception from a step or a workflow."""
