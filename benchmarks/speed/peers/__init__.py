"""One module for each engine: its workflows, its worker and its client."""
