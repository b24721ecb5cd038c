"""Indexes of documents: the rows that are the truth, and the two kinds of copy that make searching them fast."""
