"""What plain JSON cannot say about a value, so that it comes back from the journal as it went in."""
