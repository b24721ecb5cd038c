"""The engine keeps its promises under simulated faults, and the simulator notices when it does not."""

import subprocess
import sys
from collections import Counter
from dataclasses import asdict

import pytest

from tests.simulator.guards import GUARDS
from tests.simulator.pins import seed_that_fails_without
from tests.simulator.simulation import simulate
from tests.simulator.weather import Weather
from tests.simulator.workloads import names

QUICK_SEEDS = 180
NOTABLE = ["hand_over", "held", "in_doubt", "reconciled", "reconciled_not_done", "AlreadyDecided", "Expired"]
ENDINGS = ["step_succeeded", "step_failed", "step_cancelled", "step_rejected", "step_expired"]
ENDINGS += ["run_Cancelled", "run_Terminated", "run_DeadlineExceeded", "fork", "WouldRepeat", "delayed"]
ENDINGS += ["tick", "pruned"]
ENDINGS += ["child_Abandoned", "child_BudgetExceeded", "child_Cancelled", "child_Terminated", "grandchild"]
# That a fault struck does not show that it bit.
BITES = ["booked_after_timeout", "booked_after_death", "lookup_before_booking", "paid_and_failed_unsure"]
BITES += ["call_in_outage", "reconcile_in_outage", "call_after_rejection", "call_after_unsure", "resolved_too_soon"]
BITES += ["paid_twice_by_silent_worker", "duplicate_reported"]
BITES += ["repeat_not_made", "second_call", "turn", "spend_above_bill", "spend_is_exact", "top_up_approve"]


def test_every_invariant_holds_under_every_fault():
    seen = Counter()
    for seed in range(QUICK_SEEDS):
        history = simulate(seed)
        if history.violations:
            pytest.fail(str(history), pytrace=False)
        seen.update(history.seen)
    expected = [*asdict(Weather()), *names(), *NOTABLE, *ENDINGS, *BITES]
    assert [name for name in expected if not seen[name]] == []


def test_a_seed_gives_the_same_history_in_any_process(pytestconfig):
    command = [sys.executable, "-m", "tests.simulator", "--seeds", "10", "--trace"]
    elsewhere = subprocess.run(command, cwd=pytestconfig.rootpath, capture_output=True, text=True, check=True).stdout
    backwards = [str(simulate(seed)) for seed in reversed(range(10))]
    assert elsewhere.splitlines()[:-2] == "\n".join(reversed(backwards)).splitlines()


@pytest.mark.parametrize("name", GUARDS)
def test_the_simulator_fails_without(name):
    seed = seed_that_fails_without(name)
    assert simulate(seed, GUARDS[name].workflow).violations == []
