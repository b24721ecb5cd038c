"""Removes all that is stored about a run, a user or a label. Start at `erasing.py`."""
