"""The parts of the Python tool: its environment, its walls, what runs inside, and its files."""
