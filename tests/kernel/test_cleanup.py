"""However a cleanup is spelled, no cancellation stops it, and every supported Python does the same."""

import asyncio
import json
from contextlib import AsyncExitStack, asynccontextmanager, suppress

import pytest

from ripstop.kernel.context import Context
from ripstop.kernel.execution import Execution
from ripstop.kernel.records import Issued, Settlement, Start, error_text
from ripstop.kernel.steps import Step
from ripstop.kernel.workflows import Workflow


def act(what: str) -> None: ...


ACT = Step(act)


class Played:
    """A run whose journal is kept by hand. Effects settle when told to, and those that are `running` resist."""

    def __init__(self, function):
        self.function, self.open, self.running, self.done = function, {}, set(), []
        self.issued, self.settlements, self.ending = [], [], None
        self.execution = self._begin()
        self.execution.feed(-1, (), ())
        self._store()

    def start(self, what):
        self.running.add(self._key(what))
        return self

    def finish(self, what, status="succeeded"):
        self._settle(self._key(what), status)
        return self

    def cancel(self):
        self._feed("cancel", "cancel", "succeeded")
        return self

    def to_the_end(self):
        """What was done, once every effect that is left has succeeded. A cold replay must end the same way."""
        while effects := [key for key, command in self.open.items() if command.handler]:
            self._settle(effects[0], "succeeded")
        assert self.ending
        cold = self._begin()
        cold.feed(len(self.settlements), self.issued, self.settlements)
        assert cold.pending().ending == self.ending
        return self.done

    def _begin(self):
        return Execution(Workflow(self.function), Start("r", "seed", "{}", 0.0, 1000), Context)

    def _key(self, what):
        return next(key for key, each in self.open.items() if what in (key, json.loads(each.input).get("what")))

    def _settle(self, key, status):
        command = self.open.pop(key)
        if command.handler and status == "succeeded":
            self.done.append(json.loads(command.input)["what"])
        self._feed(key, command.kind, status)

    def _feed(self, key, kind, status):
        applied = len(self.settlements)
        self.settlements.append(Settlement(applied + 1, key, kind, status, 0.0, "null", error_text("Cause", "")))
        self.execution.feed(applied, (), self.settlements[-1:])
        self._store()

    def _store(self):
        advance = self.execution.pending()
        self.execution.stored()
        self.ending = advance.ending
        self.open |= {command.key: command for command in advance.commands}
        self.issued += [Issued(each.key, each.kind, each.digest) for each in advance.commands]
        for key in advance.withdrawals:
            if key in self.open and key not in self.running:
                self._settle(key, "cancelled")


async def undo(ctx):
    await ctx.step(ACT, "undo 1")
    await ctx.step(ACT, "undo 2")


async def plainly(ctx):
    try:
        await ctx.step(ACT, "pay")
    finally:
        await undo(ctx)


async def over_several_lines(ctx):
    try:
        await ctx.step(ACT, "pay")
    finally:
        # fmt: off
        await (
            ctx
            .step(
                ACT,
                "undo 1",
            )
        )
        await (
            asyncio.gather(*[
                ctx.step(ACT, what)
                for what in ["undo 2"]
            ])
        )
        # fmt: on


async def with_no_ordinary_way_out(ctx):
    try:
        await ctx.step(ACT, "pay")
        raise LookupError
    finally:
        await undo(ctx)


async def with_handlers_of_its_own(ctx):
    try:
        await ctx.step(ACT, "pay")
    finally:
        try:
            with ctx.scope("undo"):
                await ctx.step(ACT, "undo 1")
            raise LookupError
        except LookupError:
            await ctx.step(ACT, "undo 2")


def through(run):
    async def workflow(ctx):
        try:
            await ctx.step(ACT, "pay")
        finally:
            await run(undo(ctx))

    workflow.__name__ = f"through_{run.__name__}"
    return workflow


async def task_group(coroutine):
    async with asyncio.TaskGroup() as group:
        group.create_task(coroutine)


async def wait_for(coroutine):
    await asyncio.wait_for(coroutine, 60)


async def timeout(coroutine):
    async with asyncio.timeout(60):
        await coroutine


async def in_a_generator(ctx):
    @asynccontextmanager
    async def reservation():
        try:
            yield
        finally:
            await undo(ctx)

    async with reservation():
        await ctx.step(ACT, "pay")


async def in_aexit(ctx):
    class Reservation:
        async def __aenter__(self): ...

        async def __aexit__(self, *error):
            await undo(ctx)

    async with Reservation():
        await ctx.step(ACT, "pay")


async def in_an_exit_stack(ctx):
    async with AsyncExitStack() as stack:
        stack.push_async_callback(undo, ctx)
        await ctx.step(ACT, "pay")


SPELLINGS = [plainly, over_several_lines, with_no_ordinary_way_out, with_handlers_of_its_own, in_a_generator, in_aexit]
SPELLINGS += [in_an_exit_stack, *map(through, (asyncio.gather, task_group, wait_for, timeout))]
MOMENTS = {
    "before the effect": (lambda run, stop: stop(run), []),
    "during the effect": (lambda run, stop: stop(run.start("pay")), ["pay"]),
    "during the cleanup": (lambda run, stop: stop(run.finish("pay")), ["pay"]),
}
STOPS = {
    "cancel": Played.cancel,
    "timeout": lambda run: run.finish("sleep#1"),
    "sibling": lambda run: run.finish("receive#1", "expired"),
}


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_a_cleanup_is_done_once_whatever_stops_the_work_and_whenever(spelling):
    async def body(ctx):
        await spelling(ctx)
        await ctx.step(ACT, "ship")

    async def sibling(ctx):
        await ctx.receive("receive")

    async def in_a_group(ctx):
        async with asyncio.timeout(60), asyncio.TaskGroup() as group:
            group.create_task(sibling(ctx))
            group.create_task(body(ctx))

    async def in_wait_for(ctx):
        await asyncio.wait_for(body(ctx), 60)

    async def in_gather(ctx):
        await asyncio.gather(body(ctx), sibling(ctx))

    ways = {in_a_group: STOPS, in_wait_for: ["cancel", "timeout"], in_gather: ["cancel", "sibling"], body: ["cancel"]}
    for workflow, stops in ways.items():
        for stop in stops:
            for moment, (play, paid) in MOMENTS.items():
                done = play(Played(workflow), STOPS[stop]).to_the_end()
                assert done == [*paid, "undo 1", "undo 2"], (workflow.__name__, stop, moment)


def test_a_task_group_does_not_cancel_a_compensation_a_second_time():
    async def branch(ctx):
        try:
            await ctx.sleep(60)
        except asyncio.CancelledError:
            await undo(ctx)
            raise

    async def main(ctx):
        async with asyncio.TaskGroup() as group:
            group.create_task(branch(ctx))
            await ctx.step(ACT, "pay")

    assert Played(main).cancel().to_the_end() == ["undo 1", "undo 2"]


@pytest.mark.parametrize("limit", [wait_for, timeout])
@pytest.mark.parametrize("cancelled", [False, True])
def test_a_cleanups_own_timeout_still_applies(limit, cancelled):
    async def main(ctx):
        try:
            await ctx.step(ACT, "pay")
        finally:
            with suppress(TimeoutError):
                await limit(undo(ctx))
            await ctx.step(ACT, "report")

    run = Played(main).cancel() if cancelled else Played(main).finish("pay")
    assert run.finish("sleep#1").to_the_end() == ["pay", "report"][cancelled:]


def test_a_wait_that_a_cleanup_leaves_behind_does_not_keep_the_run_open():
    async def main(ctx):
        try:
            await ctx.step(ACT, "pay")
        finally:
            await asyncio.wait([ctx.receive("never"), ctx.sleep(1)], return_when=asyncio.FIRST_COMPLETED)

    assert Played(main).finish("pay").finish("sleep#1").to_the_end() == ["pay"]


def test_nothing_else_is_taken_for_a_cleanup():
    @asynccontextmanager
    async def commits(ctx):
        yield
        ctx.step(ACT, "after a yield")

    async def main(ctx):
        async with commits(ctx), asyncio.timeout(60), asyncio.TaskGroup():
            for _ in [ctx.step(ACT, what) for what in "ab"]:
                try:
                    ctx.step(ACT, "try")
                    raise LookupError
                except LookupError:
                    ctx.step(ACT, "except")
                finally:
                    ctx.step(ACT, "finally")
        try:
            raise LookupError
        except:  # noqa: E722
            ctx.step(ACT, "bare except")
        try:
            raise LookupError
        except* LookupError:
            ctx.step(ACT, "except*")
        await ctx.sleep(1)

    shielded = [json.loads(command.input) for command in Played(main).open.values() if command.shielded]
    assert shielded == [{"what": "finally"}] * 2
