import asyncio
import threading

import pytest

from ripstop import AsyncClient, Client, NotFound, Run, RunFailed
from ripstop.client import AsyncRun
from ripstop.client.connection import Connection


def test_a_run_is_started_decided_followed_and_forked(app, database_url):
    @app.workflow
    async def main(ctx, n: int) -> int:
        return n * await ctx.ask("Times?", schema=int)

    async def drive():
        client = AsyncClient(database_url)
        run = await client.start(main, {"n": 6}, id="product")
        assert await run.wait(30) == "paused"
        async for event in (await client.get("product")).events(timeout=30):
            if event.type == "approval_requested":
                await client.answer(event.data["approval"], 7, by="operator")
        assert event.data["result"] == await run.result() == 42
        assert "decision" in [record["record"] async for record in client.export("product")]
        fork = await run.fork("ask")
        await fork.terminate()
        with pytest.raises(RunFailed):
            await fork.result()
        with pytest.raises(NotFound):
            await client.get("nobody")

    with app.worker():
        asyncio.run(drive())


def test_every_call_is_there_and_none_is_made_on_the_event_loop(monkeypatch):
    threads, connect = [], Connection.__init__
    monkeypatch.setattr(Connection, "__init__", lambda *a: (threads.append(threading.current_thread()), connect(*a))[1])
    monkeypatch.setattr(Client, "added_later", lambda self, name: self.start(name), raising=False)

    async def drive():
        client = AsyncClient()
        run, _ = await asyncio.gather(client.added_later("job"), client.runs())
        assert isinstance(run, AsyncRun) and await run.status() == "queued"
        for twin, blocking in [(client, Client), (run, Run)]:
            assert all(hasattr(twin, name) for name in dir(blocking) if not name.startswith("_"))

    asyncio.run(drive())
    assert len(threads) == 1 and threads[0] is not threading.current_thread()


def test_a_thousand_waits_share_a_few_threads_and_can_be_cancelled():
    async def drive():
        run, before = await AsyncClient().start("unserved"), threading.active_count()
        waits = [asyncio.create_task(run.result()) for _ in range(1000)]
        with pytest.raises(TimeoutError, match="No worker has served it"):
            await run.result(0.05)
        assert threading.active_count() <= before + 10 and not any(wait.done() for wait in waits)
        for wait in waits[:500]:
            wait.cancel()
        await run.terminate()
        outcomes = await asyncio.wait_for(asyncio.gather(*waits, return_exceptions=True), 30)
        assert list(map(type, outcomes)) == [asyncio.CancelledError] * 500 + [RunFailed] * 500

    asyncio.run(drive())
