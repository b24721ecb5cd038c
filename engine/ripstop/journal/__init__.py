"""The SQL journal: the only truth. One function is one transaction."""
