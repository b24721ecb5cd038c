"""Every way to start a run takes its priority. The order that it gives is tested with the backlog."""

import asyncio

import pytest

from ripstop import App, AsyncClient, InvalidValue
from ripstop.testing import Harness

app = App()


@app.step(effect="read")
def look() -> int:
    return 1


@app.workflow
async def leaf(ctx):
    return await ctx.step(look)


@app.workflow
async def root(ctx):
    return await ctx.child(leaf)


@pytest.mark.parametrize(
    ("given", "stored"), [(None, "normal"), ("high", "high"), (" Low ", "low"), ("NORMAL", "normal")]
)
def test_a_child_has_its_parents_priority_and_a_fork_its_sources(given, stored):
    with Harness(app) as harness:
        assert harness.run(root, id="r", priority=given) == 1
        harness.client.get("r").fork("leaf#1", repeat_effects=True).result()
        assert [run.priority for run in harness.client.runs()] == [stored] * 4


@pytest.mark.parametrize("given", ["urgent", "", 1, True, ["high"]])
def test_any_other_priority_is_refused_and_nothing_is_stored(given):
    with Harness(app) as harness:
        with pytest.raises(InvalidValue, match=r"priority is .*high, normal, low"):
            harness.start(root, priority=given)
        with pytest.raises(InvalidValue, match=r"priority is .*high, normal, low"):
            harness.client.schedule("nightly", root, every="1d", priority=given)
        assert harness.client.runs() == harness.client.schedules() == []


def test_the_same_id_again_keeps_its_priority(database_url):
    client = AsyncClient(database_url)

    async def start(priority):
        return (await (await client.start("root", id="r", priority=priority)).info()).priority

    assert [asyncio.run(start(each)) for each in ("high", "low")] == ["high", "high"]


def test_a_schedule_gives_its_priority_to_its_runs():
    with Harness(app) as harness:
        assert harness.client.schedule("hourly", leaf, every="1h", priority="Low").as_json()["priority"] == "low"
        harness.skip("1h")
        harness.client.schedule("hourly", leaf, every="1h", priority="high")
        harness.skip("1s")
        harness.client.trigger_schedule("hourly")
        assert [run.priority for run in harness.client.runs()] == ["high", "low"]
