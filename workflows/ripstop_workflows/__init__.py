"""The demo and runnable examples."""
