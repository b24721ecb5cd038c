"""Random workflows made of asyncio's combinators. Run as a module, it replays the histories on its standard input."""

import asyncio
import json
import random
import sys
from asyncio import as_completed, gather, wait
from dataclasses import astuple

from ripstop.kernel.context import Context
from ripstop.kernel.execution import Execution
from ripstop.kernel.records import FORMAT, MARKERS, Issued, Settlement, Start, error_text
from ripstop.kernel.steps import Step
from ripstop.kernel.workflows import Workflow

FAILURES = (Exception, asyncio.CancelledError)
LEAVES = ("step", "effect", "sleep", "receive", "coroutine", "bare", "bare_done", "future")
BRANCHES = ("gather", "gather_all", "wait", "first", "completed", "late", "wait_for", "timeout", "shield", "group")
BRANCHES += ("queue", "lock", "event", "task")
_noise = []


def echo(text: str) -> str:
    return text


READ, EFFECT = Step(echo, name="read", effect="read"), Step(echo, name="effect", effect="idempotent")


def grow(chance, depth, path="0"):
    if depth == 0 or (path != "0" and chance.random() < 0.2):
        return chance.choice(LEAVES), path, []
    return chance.choice(BRANCHES), path, [grow(chance, depth - 1, f"{path}.{n}") for n in range(chance.randint(2, 4))]


class Program:
    """Each method makes the awaitable for one kind of node. `trace` has the order in which everything happened."""

    def __init__(self, ctx):
        self.ctx, self.trace = ctx, []

    def make(self, node):
        # Freed in a random order, so that no two executions have their objects at the same addresses.
        for _ in range(3):
            (coroutine := self.coroutine("", [])).close()
            _noise.append((asyncio.Future(), coroutine, bytes(random.randrange(500))))
        while len(_noise) > 100:
            _noise.pop(random.randrange(len(_noise)))
        kind, path, children = node
        return getattr(self, kind)(path, children)

    def futures(self, children):
        return {asyncio.ensure_future(self.make(child)): child[1] for child in children}

    async def hear(self, path, awaitable):
        try:
            outcome = await awaitable
        except FAILURES as error:
            outcome = type(error).__name__
        self.trace.append(f"{path}={outcome if isinstance(outcome, str) else type(outcome).__name__}")
        return path

    def step(self, path, _):
        return self.ctx.step(READ, path)

    def effect(self, path, _):
        return self.ctx.step(EFFECT, path)

    def sleep(self, path, _):
        return asyncio.sleep(len(path), path)

    def receive(self, path, _):
        return self.ctx.receive("go")

    async def coroutine(self, path, _):
        self.trace.append(f"{path} began")
        return await self.ctx.step(READ, path)

    def bare(self, path, _):
        return self.resolved_later(asyncio.Future(), path)

    def future(self, path, _):
        return self.resolved_later(asyncio.get_running_loop().create_future(), path)

    def resolved_later(self, future, path):
        self.step(path, []).add_done_callback(lambda _: future.done() or future.set_result(path))
        return future

    def bare_done(self, path, _):
        (future := asyncio.Future()).set_result(path)
        return future

    def gather(self, path, children):
        return gather(*map(self.make, children))

    def gather_all(self, path, children):
        return gather(*map(self.make, children), return_exceptions=True)

    async def wait(self, path, children):
        paths = self.futures(children)
        done, pending = await wait(list(paths), timeout=5)
        for each in pending:
            each.cancel()
        for each in [*done, *pending]:
            await self.hear(paths[each], each)

    async def first(self, path, children):
        pending = paths = self.futures(children)
        while pending:
            done, pending = await wait(pending, return_when=asyncio.FIRST_COMPLETED)
            await self.hear(path, self.step(path, []))
            while done:
                await self.hear(paths[each := done.pop()], each)

    async def completed(self, path, children):
        for each in as_completed([self.make(child) for child in children], timeout=9):
            await self.hear(path, each)

    async def late(self, path, children):
        paths = self.futures(children)
        await wait(paths)
        for each in as_completed(set(paths)):
            await self.hear(path, each)

    async def wait_for(self, path, children):
        await self.hear(path, asyncio.wait_for(self.gather(path, children), 3))

    async def timeout(self, path, children):
        async with asyncio.timeout(4):
            await self.completed(path, children)

    def shield(self, path, children):
        return asyncio.shield(self.gather_all(path, children))

    def task(self, path, children):
        return asyncio.create_task(self.first(path, children))

    async def group(self, path, children):
        async def member(child):
            try:
                await self.make(child)
            finally:
                self.trace.append(f"{child[1]} left")

        async with asyncio.TaskGroup() as group:
            for child in children:
                group.create_task(member(child))

    async def queue(self, path, children):
        queue = asyncio.Queue(1)

        async def produce(child):
            await queue.put(await self.hear(child[1], self.make(child)))

        await gather(*map(produce, children), *(self.hear(path, queue.get()) for _ in children))

    async def lock(self, path, children):
        lock = asyncio.Lock() if len(children) % 2 else asyncio.Semaphore(2)

        async def hold(child):
            async with lock:
                await self.hear(child[1], self.make(child))

        for each in as_completed(map(hold, children)):
            await self.hear(path, each)

    async def event(self, path, children):
        event = asyncio.Event()

        async def after(child):
            await event.wait()
            await self.hear(child[1], self.make(child))

        self.step(path, []).add_done_callback(lambda _: event.set())
        await wait([gather(after(child)) for child in children])


def begin(seed, format=FORMAT):
    """An execution of the seed's workflow, and the list that gets its trace."""
    trace = []

    async def main(ctx):
        program = Program(ctx)
        program.trace = trace
        await program.hear("0", program.make(grow(random.Random(seed), 3)))

    return Execution(Workflow(main), Start("r", "seed", "{}", 0.0, 10**6, format=format), Context), trace


def play(seed):
    """Run it warm, with its steps settling in a random order. Gives its history, and what it did."""
    (execution, trace), chance = begin(seed), random.Random(seed)
    execution.feed(-1, (), ())
    unsettled, issued, settled = [], [], []
    while (advance := execution.pending()).ending is None:
        execution.stored()
        issued += [Issued(each.key, each.kind, each.digest) for each in advance.commands]
        unsettled += [each for each in advance.commands if each.kind not in MARKERS]
        withdrawn = [each for each in unsettled if each.key in advance.withdrawals]
        unsettled.remove(step := chance.choice(withdrawn or unsettled))
        status = "cancelled" if withdrawn else "failed" if step.handler and chance.random() < 0.1 else "succeeded"
        seq, result = len(settled) + 1, json.dumps(step.key)
        settled.append(Settlement(seq, step.key, step.kind, status, seq, result, error_text("Broken", "")))
        execution.feed(advance.applied, (), settled[-1:])
    issued += [Issued(each.key, each.kind, each.digest) for each in advance.commands]
    return [seed, issued, [astuple(each) for each in settled]], [list(trace), advance.ending.status]


def replay(seed, issued, settled):
    execution, trace = begin(seed)
    execution.feed(len(settled), [Issued(*each) for each in issued], [Settlement(*each) for each in settled])
    return [list(trace), execution.pending().ending.status]


if __name__ == "__main__":
    json.dump([replay(*history) for history in json.load(sys.stdin)], sys.stdout)
