"""The transactions that move runs and steps between their states."""
