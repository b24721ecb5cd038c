"""`ripstop demo`: the refund desk on real processes, one of which is killed at the worst moment."""
