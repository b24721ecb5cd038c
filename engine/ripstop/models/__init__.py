"""Calls to language models, through LiteLLM. Used inside steps only."""
