"""Tells people and other systems when a run needs a person or ends."""
