"""Stores the types that plain JSON would lose, so that a value comes back from the journal as it went in."""
