"""The workloads that several engines run, taking turns so that all meet the same machine."""

from collections.abc import Callable, Collection
from contextlib import ExitStack
from dataclasses import replace

from benchmarks.speed.bench import PEERS, VARIANTS, Bench
from benchmarks.speed.deployment import Deployment
from benchmarks.speed.meters import Sample, measure, over_link, stored_bytes
from benchmarks.speed.work import Load
from ripstop.testing.scripted_model import ScriptedModel, call, say

AGENT_TURNS = 20
ROUND_TRIP = 0.002  # seconds that the link adds


def throughput(bench: Bench) -> None:
    _compare(bench, Load(runs=bench.size(300), steps=10), rounds=5, once=["celery"])


def chain(bench: Bench) -> None:
    _compare(bench, Load(runs=1, steps=100), rounds=15, once=["celery"])


def link(bench: Bench) -> None:
    peers = [peer for peer in bench.peers if peer != "celery"]  # it has no database
    turns = [(peer, bench.kept(PEERS[peer], ROUND_TRIP)) for peer in peers]
    _take_turns(bench, turns, Load(runs=1, steps=100), over_link, rounds=5, once=["langgraph"])


def fan(bench: Bench) -> None:
    _compare(bench, Load(runs=1, steps=bench.size(500), shape="fan"), rounds=5, once=["celery"])


def slow(bench: Bench) -> None:
    _compare(bench, Load(runs=bench.size(500), steps=4, pause=0.5), rounds=3, once=["dbos", "celery"])


def agent(bench: Bench) -> None:
    load = Load(runs=1, steps=AGENT_TURNS, shape="agent")
    script = [*(call("read_page", {"page": page}) for page in range(1, AGENT_TURNS)), say("It was delivered.")]
    with ScriptedModel(script) as model, ExitStack() as stack:
        peers = [peer for peer in bench.peers if peer in ("bare", "langgraph")]  # its tool has no key
        deployments = {peer: stack.enter_context(bench.fresh(PEERS[peer])) for peer in peers}
        for deployment in deployments.values():
            with deployment.awake():
                deployment.run(replace(load, runs=4))  # loads LiteLLM in each worker
        for _ in bench.rounds(5):
            for peer, deployment in deployments.items():
                with deployment.awake():
                    model.requests.clear()
                    stored = stored_bytes(deployment)
                    sample = measure(deployment, load)
                    if len(model.requests) != AGENT_TURNS:
                        raise RuntimeError(f"{peer} asked the model {len(model.requests)} times, not {AGENT_TURNS}.")
                    bench.record(peer, sample | {"stored_kb": (stored_bytes(deployment) - stored) / 1024})


def _compare(bench: Bench, load: Load, rounds: int, once: Collection[str]) -> None:
    turns = [(peer, bench.kept(PEERS[peer])) for peer in bench.peers]
    _take_turns(bench, turns, load, measure, rounds, once)


def _take_turns(
    bench: Bench,
    turns: list[tuple[str, Deployment]],
    load: Load,
    meter: Callable[[Deployment, Load], Sample],
    rounds: int,
    once: Collection[str] = (),
) -> None:
    """Those in `once` decide no target, and leave after the first round to save time."""
    for _ in bench.rounds(rounds):
        for peer, deployment in turns:
            variant = VARIANTS.get(peer, "bare")
            with deployment.awake(variant):
                bench.record(peer, meter(deployment, replace(load, variant=variant)))
        # Rotated, so that none always goes first.
        turns = [turn for turn in (*turns[1:], *turns[:1]) if turn[0] not in once]
