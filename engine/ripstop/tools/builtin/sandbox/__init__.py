"""The parts of the Python tool: the sandbox, its first process, and the files of a run."""
