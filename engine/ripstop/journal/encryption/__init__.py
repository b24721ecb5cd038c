"""Encrypts payloads and lookups on their way into the database, and decrypts them on their way out."""
