"""python -m benchmarks.chaos"""

import argparse
import shutil
import signal
import sys
import tempfile
from pathlib import Path

from benchmarks.chaos.report import describe
from benchmarks.chaos.trial import LEAST_FAULTS, Trial, conduct
from tests.support.services import MissingProgram

_HAND_OVER = {"on": [True], "off": [False], "both": [True, False]}
_MOST_RUNS = 100_000


def main() -> int:
    parser = argparse.ArgumentParser(prog=__doc__, description="Pay through faults. Exits 1 on any violation.")
    parser.add_argument("--runs", type=int, default=3000, help="default: %(default)s")
    parser.add_argument("--faults", type=int, default=300, help="default: %(default)s")
    parser.add_argument("--seed", type=int, default=1, help="fixes the runs and the faults, though not their timing")
    parser.add_argument("--hand-over", type=str.lower, choices=_HAND_OVER, default="on", help="both makes two trials")
    parser.add_argument("--lease", type=float, default=2.0, help="in seconds; default: %(default)s")
    given = parser.parse_args()
    if not LEAST_FAULTS <= given.faults <= given.runs <= _MOST_RUNS:
        parser.error(f"give at least {LEAST_FAULTS} faults, a run or more for each, and at most {_MOST_RUNS:,} runs.")
    if not 1 <= given.lease <= 15:
        parser.error("give a lease of 1 to 15 seconds.")
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that no worker is left behind

    failed = False
    for hand_over in _HAND_OVER[given.hand_over]:
        trial = Trial(given.runs, given.faults, given.seed, hand_over, given.lease)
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
