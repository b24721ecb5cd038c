"""Loom, a language for workflows: read, checked and run on the kernel."""
