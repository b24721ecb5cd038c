"""The workloads that several engines run, taking turns so that all meet the same machine."""

from contextlib import ExitStack
from dataclasses import replace

from benchmarks.speed.bench import Bench
from benchmarks.speed.meters import measure, stored_bytes
from benchmarks.speed.work import Load
from ripstop.testing.scripted_model import ScriptedModel, call, say

AGENT_TURNS = 20


def throughput(bench: Bench) -> None:
    _compare(bench, Load(runs=bench.size(300), steps=10))


def chain(bench: Bench) -> None:
    _compare(bench, Load(runs=1, steps=100))


def fan(bench: Bench) -> None:
    _compare(bench, Load(runs=1, steps=bench.size(500), shape="fan"))


def slow(bench: Bench) -> None:
    _compare(bench, Load(runs=bench.size(500), steps=4, pause=0.5))


def agent(bench: Bench) -> None:
    load = Load(runs=1, steps=AGENT_TURNS, shape="agent")
    script = [*(call("read_page", {"page": page}) for page in range(1, AGENT_TURNS)), say("It was delivered.")]
    with ScriptedModel(script) as model, ExitStack() as stack:
        peers = [peer for peer in bench.peers if peer in ("ripstop", "langgraph")]
        deployments = {peer: stack.enter_context(bench.fresh(peer)) for peer in peers}
        for deployment in deployments.values():
            with deployment.awake():
                deployment.run(replace(load, runs=4))  # loads LiteLLM in each worker
        for _ in bench.rounds():
            for peer, deployment in deployments.items():
                with deployment.awake():
                    model.requests.clear()
                    stored = stored_bytes(deployment)
                    sample = measure(deployment, load)
                    if len(model.requests) != AGENT_TURNS:
                        raise RuntimeError(f"{peer} asked the model {len(model.requests)} times, not {AGENT_TURNS}.")
                    bench.record(peer, sample | {"stored_kb": (stored_bytes(deployment) - stored) / 1024})


def _compare(bench: Bench, load: Load) -> None:
    turns = [(peer, bench.kept(peer)) for peer in bench.peers]
    for _ in bench.rounds():
        for peer, deployment in turns:
            with deployment.awake():
                bench.record(peer, measure(deployment, load))
        turns.append(turns.pop(0))  # so that none always goes first
