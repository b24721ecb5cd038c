"""Calls that need several approvers: the people who decide them, and what the engine promises of them."""

from collections import defaultdict
from functools import partial

from ripstop.client import ApprovalInfo
from ripstop.errors import Conflict, Expired, NotFound
from ripstop.kernel import codec
from tests.simulator.invariants import always, at_the_end
from tests.simulator.workloads import BAD_AMOUNT, ESCALATE_AFTER, REMIND_EVERY, WIRES

_MEMBERS = ("ann", " Ann", "bob", "cy", "dee")  # the first two are one person
NAMES = {step.name for step in WIRES}


class Committees:
    def __init__(self, sim):
        self._sim, self._convened = sim, set()
        self.meant = defaultdict(set)  # by run, step and amount: who sent an approval of just that
        self.rejected = set()

    def convene(self, step):
        if (step.run_id, step.key) not in self._convened:
            self._convened.add((step.run_id, step.key))
            for name in _MEMBERS:
                self._sim.people.soon(name, partial(self._serve, step, name), within=2)

    def _serve(self, step, name):
        """A member reads the call, takes a while, and decides, until it has settled. It may open again."""
        sim, sql = self._sim, "SELECT * FROM ripstop_steps WHERE run_id = ? AND key = ? AND seq IS NULL"
        while rows := sim.database.rows(sql, step.run_id, step.key):
            seen = ApprovalInfo.of(rows[0])
            sim.scheduler.pause(sim.random.choice((0.02, 0.3, 1.5)))
            if seen.open and (name.strip() not in seen.approved_by or sim.random.random() < 0.2):
                self._decide(seen, name)

    def _decide(self, seen, name):
        sim, client, chance = self._sim, self._sim.people.client, self._sim.random.random()
        amount = sim.random.choice((200, 500, 800, BAD_AMOUNT)) if chance < 0.2 else seen.arguments["amount"]
        try:
            if chance > 0.95:
                client.reject(seen.id, by=name, revision=seen.revision)
                self.rejected.add((seen.run, seen.step))
            else:
                self.meant[seen.run, seen.step, amount].add(name.strip().lower())
                client.approve(
                    seen.id, by=name, edit={"amount": amount} if chance < 0.2 else None, revision=seen.revision
                )
            sim.note(f"{'rejects' if chance > 0.95 else 'approves'} {seen.run} {seen.step} for {amount}")
        except (Conflict, Expired, NotFound) as refusal:
            sim.seen["stale_revision"] += "since you saw it" in str(refusal)
            sim.note(f"is refused: {refusal}")


@at_the_end
def enough_different_people_approved_just_what_is_paid(sim):
    steps = {(step.run_id, step.key): step for step in sim.steps if step.name in NAMES}
    for call in sim.world.calls:
        if step := steps.get((call.run, call.key)):
            rule = sim.registry.steps[step.handler].approval.approvers
            needed, people = rule(call.amount) if callable(rule) else rule, [it.lower() for it in call.approved_by]
            sim.seen[f"approved_by_{needed}"] += 1
            if len(set(people)) < max(needed, len(people)):
                yield f"{call.run} {call.key} pays {call.amount}, which needs {needed}, on the word of {people}"
            if others := set(people) - sim.people.committees.meant[call.run, call.key, call.amount]:
                yield f"{call.run} {call.key} pays {call.amount}, which {sorted(others)} never approved"


@at_the_end
def one_rejection_ends_it(sim):
    for step in sim.steps:
        if (step.run_id, step.key) in sim.people.committees.rejected and step.status != "rejected":
            yield f"{step.run_id} {step.key} is {step.status}, though a person rejected it"


@always
def a_review_is_never_forgotten(sim):
    sql = """SELECT run_id, key FROM ripstop_steps JOIN ripstop_runs AS runs ON id = run_id
             WHERE (waits_for = 'review' OR ripstop_steps.status = 'held' AND tally LIKE '%"is_reviewed":false,"undo"%')
               AND (runs.due_at IS NULL OR NOT has_reviews) AND runs.status <> 'stuck'"""
    for step in sim.database.rows(sql):
        yield f"{step.run_id} {step.key} waits for a review, and no worker will look"


@at_the_end
def reminders_and_escalation_keep_their_times(sim):
    sql = "SELECT kind, at FROM every_entry WHERE run_id = ? AND step = ? AND kind IN ('reminder', 'escalation')"
    for step in sim.steps:
        if step.reminders is None or sim.seen["database_clock_jump"]:
            continue
        since, noted = codec.loads(step.reminders)["since"], sim.database.rows(sql, step.run_id, step.key)
        sim.seen.update(entry.kind for entry in noted)
        reminded, escalated = (
            [it.at - since for it in noted if it.kind == kind] for kind in ("reminder", "escalation")
        )
        if any(after < n * REMIND_EVERY - 0.001 for n, after in enumerate(sorted(reminded), start=1)):
            yield f"{step.run_id} {step.key} had reminders after {reminded}"
        if len(escalated) != (step.escalated_to is not None) or any(it < ESCALATE_AFTER - 0.001 for it in escalated):
            yield f"{step.run_id} {step.key} was escalated after {escalated}"
        if step.status == "expired" and step.settled_at < step.expires_at:
            yield f"{step.run_id} {step.key} expired early"
