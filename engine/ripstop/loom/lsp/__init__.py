"""The language server of Loom. It reads scripts and prompts, and runs nothing."""
