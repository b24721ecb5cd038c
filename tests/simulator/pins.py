"""For each guard, a seed that fails without it. A change to the engine shifts seeds: python -m tests.simulator.pins"""

import json
from pathlib import Path

import pytest

from tests.simulator.guards import GUARDS
from tests.simulator.simulation import simulate

_FILE = Path(__file__).with_name("pins.json")
_MOST_SEEDS = 1000


def seed_that_fails_without(name):
    """The pinned one or, if the seeds have shifted, the first that does."""
    guard, pinned = GUARDS[name], json.loads(_FILE.read_text()).get(name, 0)
    with pytest.MonkeyPatch.context() as monkeypatch:
        guard.remove(monkeypatch)
        for seed in (pinned, *range(_MOST_SEEDS)):
            if guard.protects in dict(simulate(seed, guard.workflow).violations):
                return seed
    raise AssertionError(f"Without {name}, no seed breaks {guard.protects}.")


if __name__ == "__main__":
    _FILE.write_text(json.dumps({name: seed_that_fails_without(name) for name in GUARDS}, indent=2) + "\n")
