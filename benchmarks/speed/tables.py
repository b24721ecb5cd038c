"""The results as Markdown. What was not measured is left out."""

import statistics
from collections.abc import Iterator, Sequence
from contextlib import suppress

from benchmarks.speed.backlog import URGENT
from benchmarks.speed.results import HEADLINES, NAMES, Results, figure, spread
from benchmarks.speed.targets import TARGETS

Rows = Iterator[Sequence[str]]  # the first is the heading

_COMPARED = (
    *((title, workload, measure) for workload, (title, measure) in HEADLINES.items()),
    ("An agent's 20 turns: seconds", "agent", "seconds"),
    ("An agent's 20 turns: KB stored", "agent", "stored_kb"),
)
_COUNTED = (
    *((name, "link", peer) for peer, name in NAMES.items()),
    ("ripstop, under a rate limit", "trips", "rate"),
    ("ripstop, under a concurrency limit", "trips", "concurrency"),
    ("ripstop, a child run", "trips", "child"),
)
COSTS = {
    "cpu_ms_workers": "Workers' CPU, ms",
    "cpu_ms_postgres": "PostgreSQL's CPU, ms",
    "cpu_ms_redis": "Redis's CPU, ms",
    "cpu_ms_client": "The client's CPU, ms",
    "commits_per_step": "Transactions that write",
    "wal_bytes_per_step": "Bytes of WAL",
}
_ALONE = (
    ("One run of 200 steps, 4 workers: ms a step", "long", "short", "ms_per_step"),
    ("One run of 10,000 steps, 4 workers: ms a step", "long", "long", "ms_per_step"),
    ("Empty journal: steps a second", "journal", "empty", "steps_per_second"),
    ("Full journal: steps a second", "journal", "full", "steps_per_second"),
    ("Empty journal: a worker's MB", "journal", "empty", "worker_mb"),
    ("Full journal: a worker's MB", "journal", "full", "worker_mb"),
    ("Submit to first step: ms", "latency", "ripstop", "submit_ms"),
    ("Approval to next step: ms", "latency", "ripstop", "approval_ms"),
    *((f"Behind a backlog, the wait of {what}: ms", "backlog", "ripstop", f"{it}_ms") for it, what in URGENT.items()),
    ("That backlog: queued runs", "backlog", "ripstop", "queued"),
    ("One worker with 250 slots: steps a second", "soak", "ripstop", "steps_per_second"),
    ("Embedded, one run of 100 steps: ms a step", "embedded", "chain", "ms_per_step"),
    ("Embedded, 50 runs of 10 steps: steps a second", "embedded", "throughput", "steps_per_second"),
)


def render(results: Results) -> str:
    sections = {
        "Targets": _targets,
        "Beside the peers": _compared,
        "Over the link": _link,
        "What a step costs, in 300 runs of 10 steps": _costs,
        "ripstop alone": _alone,
        "More workers, on 0.5 s steps": _scaling,
        "Settings and noise": _conditions,
    }
    parts = [f"Measured on {results.machine}. The run took {results.seconds:.0f} s."]
    for title, rows_of in sections.items():
        heading, *rows = rows_of(results)
        if rows:
            lines = [f"| {' | '.join(row)} |" for row in (heading, ["---"] * len(heading), *rows)]
            parts += [f"### {title}", "\n".join(lines)]
    return "\n\n".join(parts)


def _targets(results: Results) -> Rows:
    yield "Measure", "Target", "Result", "Verdict"
    for target in TARGETS:
        with suppress(KeyError):
            values = target.read(results)
            verdict = "met" if target.met_by(values) else "**missed**"
            yield target.title, f"{target.bound} {target.limit:g}{target.unit}", spread(values, target.unit), verdict


def _compared(results: Results) -> Rows:
    yield "Workload", *NAMES.values()
    for title, workload, measure in _COMPARED:
        if workload in results.samples:
            yield title, *(results.spread(workload, peer, measure) for peer in NAMES)


def _link(results: Results) -> Rows:
    yield "Step", "Round trips a step", "Idle trips a second, left out", "The link added, ms"
    for title, workload, label in _COUNTED:
        with suppress(KeyError):
            idle = results.median(workload, label, "idle_trips_per_second")
            yield (
                title,
                f"{results.trips(workload, label):g}",
                f"{idle:.0f}",
                results.spread(workload, label, "link_ms"),
            )


def _costs(results: Results) -> Rows:
    peers = results.samples.get("throughput", {})
    yield "For each step", *(NAMES[peer] for peer in peers)
    for measure, title in COSTS.items() if peers else ():
        yield title, *(figure(results.median("throughput", peer, measure)) for peer in peers)


def _alone(results: Results) -> Rows:
    yield "Workload", "Result", "Samples"
    for title, workload, label, measure in _ALONE:
        if workload in results.samples:
            yield title, results.spread(workload, label, measure), str(len(results.samples[workload][label]))
    if "soak" in results.samples:
        rates = results.values("soak", "ripstop", "steps_per_second")
        kept = statistics.median(rates[-3:]) / statistics.median(rates[:3])
        yield (
            "One worker with 250 slots: its last three batches' rate, against its first three",
            f"{figure(kept)}x",
            "1",
        )


def _scaling(results: Results) -> Rows:
    yield "Workers", "Steps a second", "Against one worker"
    for workers in results.samples.get("scaling", {}):
        rate, single = (results.median("scaling", each, "steps_per_second") for each in (workers, "1"))
        yield workers, figure(rate), f"{figure(rate / single)}x"


def _conditions(results: Results) -> Rows:
    yield "Workload", "Settings", "Most cores used by other programs"
    for workload, by_label in results.samples.items():
        settings = "; ".join(
            f"{NAMES.get(engine, engine)} `{' '.join(f'{name}={value}' for name, value in options.items())}`"
            for engine, options in results.options.get(workload, {}).items()
        )
        noise = [sample["noise_cores"] for samples in by_label.values() for sample in samples]
        yield workload, settings, figure(max(noise))
