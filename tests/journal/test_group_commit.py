"""The shared statements, given batches that the engine's own tests meet only by chance."""

from dataclasses import replace

import pytest

from ripstop import App
from ripstop.features import FEATURES
from ripstop.journal.db.batching import _Trip
from ripstop.journal.lifecycle import group_commit
from ripstop.journal.records import Hint, Succeeded
from ripstop.runtime.dispatch import Job
from ripstop.runtime.worker import Worker
from ripstop.testing.inline_worker import JobQueue


@pytest.fixture
def fanned_out(postgres_url):
    """Two runs with three ready steps each: the journal, and the steps' hints."""
    app, queue = App(postgres_url, hand_over=False), JobQueue()
    step = app.step(name="step")(lambda: None)

    @app.workflow
    async def main(ctx):
        for future in [ctx.step(step) for _ in range(3)]:
            await future

    worker = Worker(app.registry, app.settings, queue, FEATURES, queues=["default"])
    worker.attach(queue)
    for id in "ba":
        app.client().start(main, id=id)
        worker.work(Job(Hint(id, None, "workflow", "main", "default")))
    yield worker.journal, [job.hint for job in queue.jobs]
    worker.stop()


def together(journal, statement, items):
    return _Trip(statement.__wrapped__)._make(journal, items)


def test_a_doubled_hint_in_one_batch_is_claimed_once(fanned_out):
    journal, hints = fanned_out
    claims = together(journal, group_commit.claim, [(hint, f"worker/{n}") for n, hint in enumerate(hints * 2)])
    assert sorted((claim.run, claim.key, claim.step.attempt) for claim in claims.values()) == sorted(
        (hint.run, hint.step, 1) for hint in hints
    )


def test_a_stale_attempt_in_a_batch_is_left_out_and_leaves_no_gap(fanned_out):
    journal, hints = fanned_out
    claims = [group_commit.claim(journal, (hint, "worker/1")) for hint in hints]
    claims[1] = replace(claims[1], attempt=7)
    settled = together(journal, group_commit.succeed, [(claim, Succeeded("null")) for claim in claims])
    assert sorted(settled) == [0, 2, 3, 4, 5]
    seqs = sorted((claims[n].run, each.settlement.seq) for n, each in settled.items())
    assert seqs == [("a", 1), ("a", 2), ("a", 3), ("b", 1), ("b", 2)]
