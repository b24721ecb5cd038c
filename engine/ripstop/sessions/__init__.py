"""Sessions: conversations that last across runs."""
