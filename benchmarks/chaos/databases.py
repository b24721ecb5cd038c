"""The ways in which a trial's workers reach PostgreSQL."""

from contextlib import ExitStack
from enum import StrEnum

from tests.support.processes import Processes
from tests.support.proxy import Proxy
from tests.support.services import PgBouncer, Postgres

_POOLED_SESSIONS = 10  # for about 50 connections


class Setup(StrEnum):
    DIRECT = "direct"
    PGBOUNCER = "pgbouncer"
    STANDBY = "standby"


class Database:
    """With a standby, workers use a name that is moved to it, and `client_url` lists both hosts."""

    def __init__(self, stack: ExitStack, setup: Setup) -> None:
        self._stack = stack
        self.primary = stack.enter_context(Postgres(durable=True))
        self.url = self.client_url = self.primary.new_database()
        if setup == Setup.PGBOUNCER:
            pool = f"default_pool_size = {_POOLED_SESSIONS}", "server_round_robin = 1"
            self.pooler = stack.enter_context(PgBouncer(self.url, "transaction", *pool))
            self.url = self.client_url = self.pooler.url
        elif setup == Setup.STANDBY:
            self._add_standby()
            self._name = stack.enter_context(Proxy(self.url))
            self.url, self.client_url = self._name.url, self.url.replace("@", f"@127.0.0.1:{self._standby.port},")

    def fail_over(self, processes: Processes, vouches: bool) -> None:
        """Kill the primary, promote the standby, and give that a standby of its own.

        Workers either find a server that is still a standby, and then mark the open runs. Or they find one for which an
        operator `vouches` that nothing was lost, so that no step asks, and a lost commit would be paid again.
        """
        lost, self.primary = self.primary, self._standby
        lost.crash()
        if not vouches:
            self._name.lead_to(self.primary.port)
        self.primary.promote()
        if vouches:
            env = {"RIPSTOP_DATABASE_URL": self.client_url}
            if (command := processes.start("db", "restored", "--nothing-lost", env=env, ready=False)).wait():
                raise RuntimeError(command.output())
            self._name.lead_to(self.primary.port)
        lost.close()
        self._add_standby(lost.port)

    def _add_standby(self, port: int | None = None) -> None:
        self._standby = self._stack.enter_context(self.primary.standby(port))
        self.primary.wait_for(self._standby)
