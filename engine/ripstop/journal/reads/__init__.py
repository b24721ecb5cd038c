"""Queries for clients, the console and metrics. None of them writes or locks."""
