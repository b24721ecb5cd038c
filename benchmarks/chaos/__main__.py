"""python -m benchmarks.chaos"""

import argparse
import shutil
import signal
import sys
import tempfile
from pathlib import Path

from benchmarks.chaos.databases import Setup
from benchmarks.chaos.report import describe
from benchmarks.chaos.trial import Trial, conduct, least_faults
from tests.support.services import MissingProgram

_HAND_OVER = {"on": [True], "off": [False], "both": [True, False]}
_MOST_RUNS = 100_000
_SIZES = {Setup.DIRECT: (1500, 150), Setup.PGBOUNCER: (900, 90), Setup.STANDBY: (180, 9)}  # runs and faults


def main() -> int:
    parser = argparse.ArgumentParser(prog=__doc__, description="Pay through faults. Exits 1 on any violation.")
    parser.add_argument("--setup", type=Setup, choices=Setup, action="append", help="default: a trial of each")
    parser.add_argument("--runs", type=int, help="of each trial; the default depends on its setup")
    parser.add_argument("--faults", type=int, help="likewise")
    parser.add_argument("--seed", type=int, default=1, help="fixes the runs and the faults, though not their timing")
    parser.add_argument("--hand-over", type=str.lower, choices=_HAND_OVER, default="on", help="both doubles the trials")
    parser.add_argument("--lease", type=float, default=2.0, help="in seconds; default: %(default)s")
    given = parser.parse_args()
    trials = []
    for setup in given.setup or Setup:
        runs, faults = given.runs or _SIZES[setup][0], given.faults or _SIZES[setup][1]
        if not (least := least_faults(setup)) <= faults <= runs <= _MOST_RUNS:
            parser.error(f"give {setup} at least {least} faults, a run for each, and at most {_MOST_RUNS:,} runs.")
        trials += [Trial(setup, runs, faults, given.seed, it, given.lease) for it in _HAND_OVER[given.hand_over]]
    if not 1 <= given.lease <= 15:
        parser.error("give a lease of 1 to 15 seconds.")
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that no worker is left behind

    failed = False
    for trial in trials:
        folder = Path(tempfile.mkdtemp(prefix="ripstop-chaos-"))
        print(f"The ledger and the workers' logs go to {folder}, and stay there if the trial fails.", flush=True)
        outcome = conduct(trial, folder)
        print(describe(trial, outcome), flush=True)
        if any(outcome.violations.values()):
            failed = True
        else:
            shutil.rmtree(folder)
    print("FAILED" if failed else "No violation.")
    return int(failed)


if __name__ == "__main__":
    try:
        sys.exit(main())
    except MissingProgram as error:
        sys.exit(str(error))
