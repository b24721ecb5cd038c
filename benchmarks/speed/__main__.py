"""python -m benchmarks.speed"""

import argparse
import json
import signal
import sys
import time
from collections.abc import Callable, Collection
from contextlib import ExitStack, suppress
from functools import partial
from pathlib import Path
from typing import Any

from benchmarks.speed import backlog, comparisons, limits, report, tables
from benchmarks.speed.bench import ENGINES, PEERS, VARIANTS, Bench
from tests.support.services import MissingProgram, Postgres

COMPARED = (
    comparisons.throughput,
    comparisons.chain,
    comparisons.link,
    comparisons.fan,
    comparisons.slow,
    comparisons.agent,
)
ALONE = (
    limits.trips,
    limits.latency,
    backlog.backlog,
    limits.long,
    limits.journal,
    limits.soak,
    limits.scaling,
    limits.embedded,
)
WORKLOADS: dict[str, Callable[[Bench], None]] = {workload.__name__: workload for workload in (*COMPARED, *ALONE)}


def main() -> None:
    given = parser().parse_args()
    overrides: dict[str, dict[str, Any]] = {}
    for engine, option, value in given.set:
        overrides.setdefault(engine, {})[option] = value
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that frozen workers are never left behind
    began = time.monotonic()
    with Postgres(durable=True) as postgres, ExitStack() as stack:
        bench = Bench(postgres, stack, given.peers, given.repeats, given.quick, overrides)
        for bench.workload in given.workloads:
            if WORKLOADS[bench.workload] in COMPARED or bench.variants:
                WORKLOADS[bench.workload](bench)
                print(f"{bench.workload} is done, {time.monotonic() - began:.0f} s in.", flush=True)
        results = report.gather(bench, time.monotonic() - began)
    print(f"\n{tables.render(results)}")
    if given.no_report or given.quick:
        return
    if set(given.peers) != set(PEERS) or set(given.workloads) != set(WORKLOADS):
        print("No file was written: the report comes from one run of every peer and workload.")
    else:
        report.write(results, Path(__file__).parents[2])


def parser() -> argparse.ArgumentParser:
    options = argparse.ArgumentParser(prog=__doc__, description="Measure ripstop beside its peers.")
    peers = f"{','.join(PEERS)}; ripstop stands for {','.join(VARIANTS)}"
    options.add_argument("--peers", type=_peers, default=list(PEERS), help=peers)
    options.add_argument(
        "--workloads", type=partial(_some_of, WORKLOADS), default=list(WORKLOADS), help=",".join(WORKLOADS)
    )
    options.add_argument(
        "--repeats", type=int, choices=range(1, 101), metavar="N", help="default: 3 to 15, by workload"
    )
    options.add_argument("--quick", action="store_true", help="a tenth of the work, once, with no report")
    options.add_argument("--no-report", action="store_true", help="print the figures, and write no file")
    options.add_argument(
        "--set",
        type=_override,
        action="append",
        default=[],
        metavar="ENGINE.OPTION=VALUE",
        help="such as dbos.poll=0.1",
    )
    return options


def _peers(text: str) -> list[str]:
    names = _some_of({**PEERS, **ENGINES}, text)
    return [peer for peer, engine in PEERS.items() if peer in names or engine in names]


def _some_of(known: Collection[str], text: str) -> list[str]:
    names = list(dict.fromkeys(name.strip().lower() for name in text.split(",")))
    if unknown := [name for name in names if name not in known]:
        raise argparse.ArgumentTypeError(f"there is no {unknown[0]!r}. Choose from {', '.join(known)}.")
    return names


def _override(text: str) -> tuple[str, str, Any]:
    name, _, value = text.partition("=")
    engine, _, option = name.partition(".")
    if engine not in ENGINES or not option or not value:
        raise argparse.ArgumentTypeError(f"write ENGINE.OPTION=VALUE, where ENGINE is one of {', '.join(ENGINES)}.")
    with suppress(ValueError):
        return engine, option, json.loads(value)
    return engine, option, value


if __name__ == "__main__":
    try:
        main()
    except MissingProgram as error:
        sys.exit(str(error))
    except ModuleNotFoundError as error:
        sys.exit(f"{error}. Install the peers: pip install -e '.[bench]'")
