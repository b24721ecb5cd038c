"""The engine keeps its promises under simulated faults, and the simulator notices when it does not."""

import subprocess
import sys
from collections import Counter
from dataclasses import asdict
from itertools import product

import pytest

from tests.simulator.guards import GUARDS
from tests.simulator.pins import seed_that_fails_without
from tests.simulator.simulation import TRANSITIONS, simulate
from tests.simulator.unreached import NOT_REQUIRED
from tests.simulator.weather import Weather
from tests.simulator.workloads import names

QUICK_SEEDS = 180
POSTGRES_SEEDS = 20
NOTABLE = ["hand_over", "held", "in_doubt", "reconciled", "reconciled_not_done", "AlreadyDecided", "Expired"]
ENDINGS = ["step_succeeded", "step_failed", "step_cancelled", "step_rejected", "step_expired"]
ENDINGS += ["run_Cancelled", "run_Terminated", "run_DeadlineExceeded", "fork", "WouldRepeat", "delayed"]
ENDINGS += ["tick", "pruned", "retry"]
ENDINGS += ["child_Abandoned", "child_BudgetExceeded", "child_Cancelled", "child_Terminated", "grandchild"]
# That a fault struck does not show that it bit.
BITES = ["booked_after_timeout", "booked_after_death", "lookup_before_booking", "paid_and_failed_unsure"]
BITES += ["call_in_outage", "reconcile_in_outage", "call_after_rejection", "call_after_unsure", "resolved_too_soon"]
BITES += ["paid_twice_by_silent_worker", "duplicate_reported"]
BITES += ["repeat_not_made", "second_call", "turn", "spend_above_bill", "spend_is_exact", "top_up_approve"]
BITES += ["approved_by_1", "approved_by_2", "approved_by_3", "stale_revision", "reminder", "escalation"]
# Batches of two or more.
BATCHES = ["batch_of_claim_all", "batch_of_record_all", "batch_of_store_all", "batch_across_runs", "batch_within_a_run"]
ODD_BATCHES = ["batch_doubled_in_claim_all", "batch_missed_some", "batch_missed_all"]


def seen_in(seeds, postgres=None, workflow=None):
    seen = Counter()
    for seed in seeds:
        history = simulate(seed, workflow, postgres=postgres)
        if history.violations:
            pytest.fail(str(history), pytrace=False)
        seen.update(history.seen)
    return seen


def test_every_invariant_holds_under_every_fault_and_through_most_transitions():
    seen = seen_in(range(QUICK_SEEDS))
    expected = [*asdict(Weather()), *names(), *NOTABLE, *ENDINGS, *BITES, *BATCHES, *ODD_BATCHES]
    expected += sorted(TRANSITIONS - NOT_REQUIRED)
    # A change to the engine shifts the seeds, and may leave none with a rare case. These workloads lean on those.
    for seed, workflow in product(range(QUICK_SEEDS), ("payouts", "limited", "committee")):
        if not all(seen[name] for name in expected):
            seen += seen_in([seed], workflow=workflow)
    assert [name for name in expected if not seen[name]] == []
    assert len(TRANSITIONS & seen.keys()) > len(TRANSITIONS) / 2


def test_every_invariant_holds_on_postgres(postgres_url):
    seen = seen_in(range(POSTGRES_SEEDS), postgres_url)
    for seed in range(POSTGRES_SEEDS, QUICK_SEEDS):  # so few seeds may happen to lack a kind of batch
        if not all(seen[name] for name in BATCHES):
            seen += seen_in([seed], postgres_url)
    assert [name for name in BATCHES if not seen[name]] == []


@pytest.mark.parametrize("on_postgres", [False, True], ids=["sqlite", "postgresql"])
def test_a_seed_gives_the_same_history_in_any_process(on_postgres, request):
    url, seeds = (request.getfixturevalue("postgres_url"), 4) if on_postgres else (None, 10)
    command = [sys.executable, "-m", "tests.simulator", "--seeds", str(seeds), "--trace", *["--postgres"] * on_postgres]
    elsewhere = subprocess.run(command, cwd=request.config.rootpath, capture_output=True, text=True, check=True).stdout
    backwards = [str(simulate(seed, postgres=url)) for seed in reversed(range(seeds))]
    assert elsewhere.splitlines()[:-3] == "\n".join(reversed(backwards)).splitlines()


@pytest.mark.parametrize("name", GUARDS)
def test_the_simulator_fails_without(name):
    seed = seed_that_fails_without(name)
    assert simulate(seed, GUARDS[name].workflow).violations == []
