"""What each run is to pay, decided from the seed before anything runs."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from random import Random
from typing import Literal

# blind: no reconcile function. reconciled: it has one. honoured: it has one, and the bank honours its idempotency key.
Style = Literal["blind", "reconciled", "honoured"]
Decision = Literal["approve", "edit", "reject"]

_DECISIONS: tuple[Decision, ...] = ("approve", "edit", "reject")


@dataclass(frozen=True)
class Payment:
    name: str
    asked: int
    style: Style
    decision: Decision | None = None
    shared: bool = False  # two runs ask for it, under one business key

    @property
    def due(self) -> int:
        """What the ledger must show in the end."""
        return {"reject": 0, "edit": self.asked // 2}.get(self.decision or "", self.asked)


@dataclass(frozen=True)
class Plan:
    run: str
    stages: list[list[Payment]]

    @property
    def payments(self) -> list[Payment]:
        return [payment for stage in self.stages for payment in stage]


def make_plans(prefix: str, count: int, styles: Sequence[Style], random: Random) -> list[Plan]:
    """In turn: a chain, a fan-out, a run with an approval, and two runs that race for one business key."""
    plans: list[Plan] = []
    for number in range(count):
        run = f"{prefix}-{number}"
        first, middle, other, last = (
            Payment(f"{run}-{letter}", random.randrange(100, 1000), random.choice(styles)) for letter in "abcd"
        )
        match number % 5:
            case 0:
                stages = [[first], [middle], [other], [last]]
            case 1:
                stages = [[first, middle, other], [last]]
            case 2:
                stages = [[first], [replace(middle, decision=random.choice(_DECISIONS))], [last]]
            case 3:
                stages = [[first], [replace(middle, shared=True)], [last]]
            case _:
                stages = [[first], plans[-1].stages[1], [last]]
        plans.append(Plan(run, stages))
    return plans
