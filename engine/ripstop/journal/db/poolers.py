"""Runs SQL where each transaction may get another session, as in PgBouncer's transaction mode.

Nothing is kept in a session: no statement is prepared, and each transaction begins with its own settings. It also
begins by checking the server, since a pooler can move to another and keep our connection open. A lone statement is
sent with all that and its COMMIT in one write. So it still takes one trip, and a frozen process holds no lock.
"""

import secrets
from collections.abc import Generator, Iterable
from typing import Any, Self

import psycopg
from psycopg import generators
from psycopg.pq import ExecStatus, TransactionStatus

from ripstop.journal.db.timeouts import Connection

_MOVED = "ripstop has reached another server, and will connect again"


def share_sessions(connection: Connection, begin: str, settings: str, is_same_server: str) -> None:
    """`settings` are the columns of a SELECT that set them for one transaction, and `is_same_server` is a condition."""
    check = f"CAST(CASE WHEN {is_same_server} THEN 'true' ELSE '{_MOVED}' END AS boolean)"
    opening = (begin.encode(), f"SELECT pg_backend_pid(), {check}, {settings}".encode())
    connection.cursor_factory = type("Cursor", (_Cursor,), {"opening": opening})
    connection.mark = f"/* {secrets.token_hex(8)} */"


class _Cursor(psycopg.Cursor[Any]):
    opening: tuple[bytes, bytes]
    connection: Connection

    def execute(self, query: Any, params: Any = None, **options: Any) -> Self:
        connection = self.connection
        if connection.pgconn.transaction_status != TransactionStatus.IDLE:
            return super().execute(query, params, **options)
        connection.backend = None
        try:
            if query == "BEGIN":
                super().execute(b"; ".join(self.opening)).nextset()
                connection.backend = self.fetchall()[0][0]
            else:
                with connection.lock:
                    connection.wait(self._alone(query, params))
        except psycopg.errors.InvalidTextRepresentation as error:
            if _MOVED not in str(error):
                raise
            connection.retire()
            raise psycopg.OperationalError("its pooler has moved to another server, or to a read-only one") from None
        return self

    def executemany(self, query: Any, params_seq: Iterable[Any], **options: Any) -> None:
        if self.connection.pgconn.transaction_status != TransactionStatus.IDLE:
            return super().executemany(query, params_seq, **options)
        self.execute("BEGIN")
        try:
            super().executemany(query, params_seq, **options)
        finally:
            if not self.connection.closed:
                self.connection.commit()  # after an error, that rolls back

    def _alone(self, query: Any, params: Any) -> Generator[Any, Any, None]:
        """psycopg's own pipeline would write each part by itself."""
        yield from self._start_query(query)
        statement, link = self._convert_query(query, params), self.connection.pgconn
        link.enter_pipeline_mode()
        try:
            for sql in self.opening:
                link.send_query_params(sql, None)
            marked = self.connection.mark.encode() + statement.query
            link.send_query_params(marked, statement.params, statement.types, statement.formats)
            link.send_query_params(b"COMMIT", None)
            link.pipeline_sync()
            yield from generators.send(link)
            results: list[Any] = []
            while not results or results[-1].status != ExecStatus.PIPELINE_SYNC:
                results += yield from generators.fetch_many(link)
                if link.status == psycopg.pq.ConnStatus.BAD:
                    raise psycopg.OperationalError(link.get_error_message())
            link.exit_pipeline_mode()
        except BaseException:
            self.connection.close()
            raise
        if link.transaction_status == TransactionStatus.INERROR:
            link.send_query(b"ROLLBACK")
            yield from generators.execute(link)
        self._check_results(results[:-1])
        self._set_results([results[len(self.opening)]])
