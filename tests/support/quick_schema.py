"""Gives an empty SQLite file the statements that the migrations ran once before, without Alembic's 0.1 s."""

import functools
import sqlite3
from contextlib import closing

import sqlalchemy

from ripstop_migrations import upgrade as real_upgrade


def upgrade(connection):
    if connection.dialect.name != "sqlite" or sqlalchemy.inspect(connection).get_table_names():
        return real_upgrade(connection)
    for statement in _statements():
        connection.exec_driver_sql(statement)


@functools.cache
def _statements():
    with closing(sqlite3.connect(":memory:")) as memory:
        with sqlalchemy.create_engine("sqlite://", creator=lambda: memory).begin() as connection:
            real_upgrade(connection)
        return [each for each in memory.iterdump() if each not in ("BEGIN TRANSACTION;", "COMMIT;")]
