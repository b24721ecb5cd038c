"""Moves work through the journal. It knows no Celery: see `dispatch` for what it asks of one."""
