"""A stream of cases goes up a ladder and back down, checked against a calculation that shares no code with it."""

import math
import os
from collections import Counter, defaultdict
from dataclasses import dataclass, replace
from random import Random
from types import SimpleNamespace

import pytest

from ripstop import App
from ripstop.journal.lifecycle import runs

DAY = 86400
TRIAGER = 'agent Triager { model: "gpt-4o-mini" system: "Judge refunds." }\n'
SCRIPT = """
ladder Short {
    rung watch { mode: blind }
    rung suggest {
        mode: confirm  sample 50% blind
        climb when history.count >= 6 and history.span >= 1d and history.rate(agrees).lower95 >= 0.5
    }
    rung act {
        mode: autonomous  sample 20% blind
        climb when history.count >= 12, history.rate(agrees).lower95 >= 60%, history.count(dangerous) == 0
        slip to suggest when history.last(50).count(dangerous) >= 2, history.last(10).count(reversed) >= 2,
                             history.rate(agrees) < 0.7
        escalate when case.amount > 200, history.since(1d).count >= 8
    }
    climbing needs approval from risk-owner
}
decision Refund {
    proposed by: Triager  choices: approve, reject, escalate  group cases by: tier  ask: support-lead
    remember: amount: number, tier: text, reason: text
    dangerous mistake: propose approve, person decides reject
    ladder: Short
}
workflow Triage(ticket, tier, amount, reason) { decide Refund -> verdict  return "{verdict} {verdict_proposal}" }
"""


@dataclass
class Figures:
    counts: tuple = (100, 300)
    bounds: tuple = (0.90, 0.97)
    days: int = 14
    reversals_within: int = 100
    least_rate: float = 0.92
    a_day: int = 50


@dataclass
class Settled:
    at: float
    blind: bool
    agrees: bool | None
    dangerous: bool
    reversed: bool = False


@pytest.fixture(autouse=True)
def seeded_draws(monkeypatch):
    """Which cases are asked blind is drawn from each run's entropy."""
    random = Random(1)
    monkeypatch.setattr(runs, "secrets", SimpleNamespace(token_hex=lambda size: random.randbytes(size).hex()))


def wilson(hits, n, z=1.959964):
    p = hits / n
    return (p + z * z / (2 * n) - z * math.sqrt(p * (1 - p) / n + z * z / (4 * n * n))) / (1 + z * z / n)


class Reckoning:
    """One group, by brute force. It is told the order of events, and which cases were drawn to be blind."""

    def __init__(self, figures):
        self.figures, self.cases, self.rung, self.moves, self.requests, self.waiting = figures, {}, 0, [], [], False

    def slips(self):
        cases = list(self.cases.values())
        answered = [case.agrees for case in cases if case.agrees is not None]
        return (
            sum(case.dangerous for case in cases[-50:]) >= 2
            or sum(case.reversed for case in cases[-self.figures.reversals_within :]) >= 2
            or sum(answered) / len(answered) < self.figures.least_rate
        )

    def may_climb(self):
        blind, figures = [case for case in self.cases.values() if case.blind], self.figures
        if self.rung == 2 or len(blind) < figures.counts[self.rung]:
            return False
        if wilson(sum(case.agrees for case in blind), len(blind)) < figures.bounds[self.rung]:
            return False
        if self.rung == 0:
            return blind[-1].at - blind[0].at >= figures.days * DAY
        return not any(case.dangerous for case in blind) and not self.slips()

    def may_act(self, amount, at):
        today = sum(case.at >= at - DAY for case in self.cases.values())
        return self.rung == 2 and amount <= 200 and today < self.figures.a_day

    def move(self, by):
        self.rung += by
        self.moves.append((len(self.cases), ("watch", "suggest", "act")[self.rung]))

    def review(self, ask=True):
        if self.rung == 2 and self.slips():
            self.move(-1)
        if ask and not self.waiting and self.may_climb():
            self.waiting = True
            self.requests.append(sum(case.blind for case in self.cases.values()))

    def approve(self):
        assert self.waiting
        self.waiting = False
        if self.may_climb():
            self.move(1)
        self.review()


def stream(harness, script, length, a_day):
    """Gives the cases by run, and for each group the blind count that each request to climb showed."""

    def load():
        app = App(ledger_key="k" * 32)
        app.load(script)
        return app

    desk, random, cases, requests, reversals = harness(load()), Random(1), {}, defaultdict(list), 0
    while (done := len(cases)) < length:
        wave, share = [], done / length
        for number in range(done, min(done + random.randint(1, 6), length)):
            proposal, verdict = "approve", "approve"
            if number % 601 == 50:
                proposal = "escalate"
            elif share > 0.85 and number % 2:
                verdict = "reject"
            tier, amount = "basic" if number % 10 == 9 else "gold", 500 if number % 7 == 0 else 20
            inputs = {"ticket": number, "tier": tier, "amount": str(amount), "reason": f"say-{proposal}"}
            wave.append(desk.client.start("Triage", inputs, id=f"t{number}"))
            cases[f"t{number}"] = amount, proposal, verdict
        desk.work()
        if random.random() < 10 / length + 0.02:
            desk.deploy(load())
        waiting = sorted(desk.client.approvals(), key=lambda each: (each.role, each.run))
        for approval in random.sample(waiting, len(waiting)):
            if approval.role == "risk-owner":
                requests[approval.arguments["group"]].append(approval.arguments["evidence"][0]["value"])
                desk.client.approve(approval.id, by="risk-owner")
            else:
                desk.client.answer(approval.id, cases[approval.run][2], by="support-lead")
        desk.work()
        if share > 0.55 and reversals < 2 and done % 10 != 9 and wave[0].status() == "succeeded":
            desk.client.ladders.reverse("Refund", wave[0].id, by="audit")
            reversals += 1
        desk.skip(60 if 0.45 < share < 0.5 else DAY * len(wave) // a_day + 1)  # a burst meets the limit for a day
    return desk, cases, requests


def check(desk, cases, requests, figures):
    """Gives the moves of the larger group, each with the number of its cases so far."""
    routes = Counter()
    for group in ("basic", "gold"):
        reckoning, moves = Reckoning(figures), []
        for entry in reversed(list(desk.client.ladders.entries("Refund", group))):
            if entry.kind == "case":
                (amount, proposal, verdict), alone = cases[entry.run], entry.facts["by"] is None
                at, blind = entry.at.timestamp(), entry.facts["route"] == "blind"
                if alone or (entry.facts["rung"] == "act" and not blind):
                    assert reckoning.may_act(amount, at) == alone, entry
                assert entry.run not in reckoning.cases
                dangerous = not alone and (proposal, verdict) == ("approve", "reject")
                reckoning.cases[entry.run] = Settled(at, blind, None if alone else proposal == verdict, dangerous)
                routes[entry.facts["rung"], entry.facts["route"]] += 1
                reckoning.review()
            elif entry.kind == "reversal":
                reckoning.cases[entry.run].reversed = True
                reckoning.review(ask=False)
            elif entry.kind == "climb":
                reckoning.approve()
            else:
                moves.append((len(reckoning.cases), entry.facts["to"]))
        assert moves == reckoning.moves
        assert requests[group] == reckoning.requests[: len(reckoning.requests) - reckoning.waiting]
        print(group, moves)
    print(dict(routes))
    assert routes.total() == len(cases) - sum(each.role == "support-lead" for each in desk.client.approvals())
    assert routes["act", "autonomous"]
    assert routes["act", "confirm"]
    return [rung for _, rung in moves]


def test_a_short_stream_goes_up_both_rungs_and_back_down(harness, tmp_path):
    (script := tmp_path / "short.loom").write_text(TRIAGER + SCRIPT)
    figures = replace(
        Figures(), counts=(6, 12), bounds=(0.5, 0.6), days=1, reversals_within=10, least_rate=0.7, a_day=8
    )
    assert check(*stream(harness, script, 90, a_day=4), figures)[:3] == ["suggest", "act", "suggest"]


def test_the_refund_ladder_takes_a_long_stream_up_and_down(harness, shared, tmp_path):
    if not (length := os.environ.get("RIPSTOP_TEST_CASES")):
        pytest.skip("It takes minutes. Set RIPSTOP_TEST_CASES=5000.")
    (script := tmp_path / "refund.loom").write_text(TRIAGER + (shared / "loom/articles/refund-ladder.loom").read_text())
    assert check(*stream(harness, script, int(length), a_day=14), Figures()) == ["suggest", "act"] * 2 + ["suggest"]
