"""Notices a pooler that lends one PostgreSQL session to several connections, as PgBouncer's transaction mode does.

Behind one, a connection could run another's prepared statement, and our session's settings would reach other programs.
"""

import secrets
from collections.abc import Callable
from contextlib import closing
from typing import Any

_LOOKS = 3  # a busy pooler may pass one look by chance


def shares_sessions(connection: Any, connect: Callable[[], Any]) -> bool:
    """Marks the session of `connection`, and sees whether the mark stays with it alone."""
    if connection.execute("SELECT pg_backend_pid()").fetchone()[0] == connection.info.backend_pid:
        return False  # a pooler makes up the process id that it tells a new connection
    mark = secrets.token_hex(8)
    connection.execute(f"SET ripstop.session = '{mark}'")  # RDS Proxy stops sharing a session at its first SET
    with closing(connect()) as other:
        return any(_mark_of(other) == mark or _mark_of(connection) != mark for _ in range(_LOOKS))


def _mark_of(connection: Any) -> Any:
    return connection.execute("SELECT current_setting('ripstop.session', true)", prepare=False).fetchone()[0]
