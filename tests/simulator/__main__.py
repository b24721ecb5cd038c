"""Long runs: python -m tests.simulator --seeds 10000 --jobs 2 [--postgres]"""

import argparse
import multiprocessing
import sys
import time
from collections import Counter
from contextlib import ExitStack
from functools import partial

from tests.simulator.simulation import TRANSITIONS, simulate
from tests.simulator.workloads import names
from tests.support.services import MissingProgram, Postgres


def positive(text):
    if (number := int(text)) < 1:
        raise argparse.ArgumentTypeError("give 1 or more")
    return number


def play(workflow, postgres, seed):
    began = time.process_time()
    try:
        return simulate(seed, workflow, postgres), time.process_time() - began
    except Exception as error:
        raise RuntimeError(f"Seed {seed} raised {error!r}") from error


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.simulator", description="Run the seeded fault simulator.")
    parser.add_argument("--seeds", type=positive, default=1000, help="how many seeds to run")
    parser.add_argument("--first", type=int, default=0, help="the first seed")
    parser.add_argument("--jobs", type=positive, default=1, help="processes to run them in")
    parser.add_argument("--workflow", choices=names(), help="of most runs; by default it is drawn")
    parser.add_argument("--trace", action="store_true", help="print every trace, not only that of the first failure")
    parser.add_argument("--postgres", action="store_true", help="start a PostgreSQL, and use it in place of SQLite")
    options = parser.parse_args()

    seen, failed, cpu = Counter(), 0, 0.0
    with ExitStack() as stack:
        try:
            postgres = stack.enter_context(Postgres()).url if options.postgres else None
        except MissingProgram as missing:
            parser.error(str(missing))
        pool = stack.enter_context(multiprocessing.Pool(options.jobs))
        seeds = range(options.first, options.first + options.seeds)
        for history, spent in pool.imap(partial(play, options.workflow, postgres), seeds, chunksize=20):
            seen.update(history.seen)
            cpu += spent
            if options.trace or (history.violations and not failed):
                print(history, flush=True)
            elif history.violations:
                print("Seed {} breaks {}: {}".format(history.seed, *history.violations[0]), flush=True)
            failed += bool(history.violations)
    print(", ".join(f"{name} {count:,}" for name, count in sorted(seen.items()) if name not in TRANSITIONS))
    missed = sorted(TRANSITIONS - seen.keys())
    print(f"{len(missed)} of {len(TRANSITIONS)} transitions did not occur: {', '.join(missed)}")
    besides = " besides PostgreSQL's" if postgres else ""
    print(f"{options.seeds:,} seeds, {failed:,} failed, {cpu:.0f} s of CPU{besides}")
    return int(failed > 0)


if __name__ == "__main__":
    sys.exit(main())
