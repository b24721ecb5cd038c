"""People, acting through the real client. They see the journal as it was a moment ago."""

from collections import defaultdict
from functools import partial

from ripstop import Client
from ripstop.client.connection import Connection
from ripstop.client.run import Run
from ripstop.errors import Conflict, Expired, NotFound
from ripstop.journal.db.transactions import Journal
from ripstop.kernel import codec
from tests.simulator import operators
from tests.simulator.scheduler import Process
from tests.simulator.workloads import BAD_AMOUNT


class _Connection(Connection):
    def __init__(self, sim, journal):
        self.settings, self.tenant, self.broker, self.journal = sim.settings, None, sim.cluster, journal


class People:
    def __init__(self, sim):
        self._sim, self._process, self._noticed = sim, Process("people"), set()
        self._connection = _Connection(sim, sim.cluster.journal())
        self._instant = _Connection(sim, Journal(sim.database, sim.settings, tell=lambda news: None))
        self._helpful = sim.random.random() < 0.2  # in other seeds, nobody resolves a step that can reconcile
        self.client = Client.__new__(Client)
        self.client._connection = self._connection
        self.decisions = defaultdict(list)  # by run and step: each verdict and amount that the client accepted
        self._made = set()
        self.busy = []  # the names of those who have something to do

    def soon(self, name, action, within):
        def act():
            action()
            self.busy.remove(name)

        self.busy.append(name)
        self._sim.scheduler.spawn(
            self._process, name, act, self._sim.random.choice((0, within)) * self._sim.random.random()
        )

    def start(self, workflow, id):
        self.soon("starter", partial(operators.look_after, self._sim, workflow, id), within=1)

    def notice(self):
        """Send someone to each step that has come to need a person."""
        sql = """SELECT run_id, key, kind, status, attempt, approval_id, input, policy, decision FROM ripstop_steps
                 WHERE status IN ('held', 'in_doubt') OR waits_for = 'reconcile'"""
        for step in self._sim.database.rows(sql):
            if (need := (step.run_id, step.key, step.status, step.attempt)) in self._noticed:
                continue
            self._noticed.add(need)
            self._sim.seen[step.status] += 1
            if step.status == "held":
                for name in ("manager", "deputy")[: self._sim.random.randint(1, 2)]:
                    self.soon(name, partial(self._decide, step, name), within=2)
                continue
            self.soon("hasty", partial(self._resolve_too_soon, step), within=1)
            # Reconcile cannot be given an edit that does not validate, and other code may have taken it.
            bad_edit = codec.loads(step.decision or "{}").get("edit") == {"amount": BAD_AMOUNT}
            self._sim.seen["doubt_about_bad_edit"] += bad_edit
            if self._helpful or bad_edit or not codec.loads(step.policy)["reconciles"]:
                self.soon("operator", partial(self._resolve, step), within=2)

    def _decide(self, step, by):
        random, id = self._sim.random, step.approval_id
        verdict = "reject" if random.random() < 0.25 else "answer" if step.kind == "question" else "approve"
        edits = (None, None, random.randint(101, 499), BAD_AMOUNT)
        amount = random.choice(edits) if verdict == "approve" else random.randint(1, 99)
        try:
            if verdict == "reject":
                self.client.reject(id, by=by)
            elif verdict == "answer":
                self.client.answer(id, amount, by=by)
            else:
                self.client.approve(id, by=by, edit=amount and {"amount": amount})
        except (Conflict, Expired) as refusal:
            self._sim.seen[type(refusal).__name__] += 1
            self._sim.note(f"is refused: {refusal}")
        except NotFound:
            if not self._sim.database.rows("SELECT 1 FROM pruned_runs WHERE id = ?", step.run_id):
                raise
            self._sim.note(f"finds {step.run_id} pruned")
        else:
            self._sim.note(
                f"chose to {verdict} {step.run_id} {step.key}"
                + (f" with {amount}" if amount and verdict != "reject" else "")
            )
            value = None if verdict == "reject" else amount or codec.loads(step.input)["amount"]
            # A bad edit is sent back, which opens the approval again. And a person may repeat a decision.
            if value != BAD_AMOUNT and (made := (id, by, verdict, value)) not in self._made:
                self._made.add(made)
                self.decisions[step.run_id, step.key].append((verdict, value))

    def _resolve(self, step):
        """Waits until no call or request is under way, as only then can anyone know what happened."""
        sim, ref = self._sim, codec.loads(step.input)["ref"]
        while self._is_unknown(step):
            if not sim.receiver.may_yet_pay(ref):
                paid = sim.receiver.paid(ref)
                finding = {"result": paid[0].amount} if paid else {sim.random.choice(("retry", "retry", "fail")): True}
                self._say(self._connection, step, finding)
            sim.scheduler.pause(0.5)

    def _resolve_too_soon(self, step):
        """Says that a call did not happen while it is running. No time passes between the look and the word."""
        sim, attempt = self._sim, (step.run_id, step.key, step.attempt)
        for call in [call for call in sim.world.calls if (call.run, call.key, call.attempt) == attempt]:
            while call.running and self._is_unknown(step):
                if sim.world.is_in_touch(call):
                    sim.seen["resolved_too_soon"] += 1
                    if self._say(self._instant, step, {sim.random.choice(("retry", "fail")): True}):
                        sim.violate("a_running_call_is_not_retried_or_failed", f"{attempt} was")
                sim.scheduler.pause(0.7)

    def _is_unknown(self, step):
        sql = """SELECT 1 FROM ripstop_steps
                 WHERE run_id = ? AND key = ? AND attempt = ? AND (status = 'in_doubt' OR waits_for = 'reconcile')"""
        return self._sim.database.rows(sql, step.run_id, step.key, step.attempt)

    def _say(self, connection, step, finding):
        self._sim.note(f"resolves {step.run_id} {step.key}: {finding}")
        try:
            Run(connection, step.run_id).resolve(step.key, by="operator", attempt=step.attempt, **finding)
        except Conflict as refusal:  # a late result came first, or the call may still be running
            self._sim.note(f"is refused: {refusal}")
            return False
        self._sim.seen["resolved"] += 1
        return True
