"""Connections, transactions and the schema, on PostgreSQL and SQLite."""
