"""A throwaway PostgreSQL that has pgvector to install."""

import os
from pathlib import Path

import psycopg

from tests.support.services import MissingProgram, Postgres


class Pgvector(Postgres):
    def __init__(self, durable: bool = False) -> None:
        if not (prefix := os.environ.get("RIPSTOP_TEST_PGVECTOR")):
            raise MissingProgram("RIPSTOP_TEST_PGVECTOR does not name the prefix of a PostgreSQL with pgvector.")
        super().__init__(durable)
        self._programs = Path(prefix) / "bin"


def install(url: str) -> str:
    with psycopg.connect(url, autocommit=True) as connection:
        connection.execute("CREATE EXTENSION vector")
    return url
