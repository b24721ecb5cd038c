"""The journal behind a real PgBouncer."""

from contextlib import ExitStack

import psycopg
import pytest

from ripstop import App, Client, UsageError


def test_runs_finish_behind_a_pool_of_sessions(pgbouncer):
    with pgbouncer("session") as pooler:
        app = App(database_url=pooler.url)

        @app.step
        def double(number: int) -> int:
            return number * 2

        @app.workflow
        async def twice(ctx, number: int) -> int:
            return await ctx.step(double, await ctx.step(double, number))

        with app.worker():
            runs = [app.client().start(twice, {"number": number}) for number in range(20)]
            assert [run.result(timeout=30) for run in runs] == list(range(0, 80, 4))


@pytest.mark.parametrize(("round_robin", "sessions"), [(0, 1), (0, 5), (1, 5)])
def test_a_pool_that_shares_sessions_is_refused_and_left_as_it_was(pgbouncer, round_robin, sessions):
    def ask_each_session(sql):
        with ExitStack() as held:  # a connection keeps its session while its transaction is open
            others = [held.enter_context(psycopg.connect(pooler.url)) for _ in range(sessions)]
            return {other.execute(sql).fetchone() for other in others}

    with pgbouncer("transaction", f"server_round_robin = {round_robin}") as pooler:
        assert len(ask_each_session("SELECT pg_backend_pid()")) == sessions
        with pytest.raises(UsageError, match="direct address, or to a pool in session mode") as raised:
            Client(pooler.url.replace("@", ":hunter-two@"))
        assert "hunter" not in str(raised.value)
        assert ask_each_session("SELECT current_setting('enable_seqscan'), to_regclass('ripstop_runs')") == {
            ("on", None)
        }
