"""People, acting through the real client. They see the journal as it was a moment ago."""

from collections import Counter, defaultdict
from contextlib import suppress
from decimal import Decimal
from functools import partial

from ripstop import Client
from ripstop.client.connection import Connection
from ripstop.client.run import Run
from ripstop.errors import Conflict, Expired, NotFound
from ripstop.journal.db.transactions import Journal
from ripstop.kernel import codec
from tests.simulator import committees, operators
from tests.simulator.scheduler import Process
from tests.simulator.workloads import BAD_AMOUNT

_WITH_CHILDREN = ("family", "nested", "shared_budget")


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
        self.top_ups = defaultdict(dict)  # by run and then step: the amounts that the client accepted
        self._made, self.committees = set(), committees.Committees(sim)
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
        if workflow == "stubborn":
            self.soon("stopper", partial(self._terminate, id), within=2)
        elif workflow in _WITH_CHILDREN and self._sim.random.random() < 0.5:
            self.soon("stopper", partial(self._stop_a_child, id), within=0.3)
        elif workflow == "shared_budget":
            self.soon("stopper", self._terminate_a_child_in_a_call, within=0)

    def notice(self):
        """Send someone to each step that has come to need a person."""
        sql = """SELECT run_id, key, kind, name, status, waits_for, attempt, approval_id, input, policy, request,
                        decision
                 FROM ripstop_steps WHERE status IN ('held', 'in_doubt') OR waits_for IN ('reconcile', 'review')"""
        for step in self._sim.database.rows(sql):
            if step.waits_for == "review":  # it may need a person again
                self._noticed -= {(step.run_id, step.key, status, step.attempt) for status in ("held", "in_doubt")}
                continue
            if (need := (step.run_id, step.key, step.status, step.attempt)) in self._noticed:
                continue
            self._noticed.add(need)
            self._sim.seen[step.status] += 1
            if step.status == "held" and step.name in committees.NAMES:
                self.committees.convene(step)
                continue
            if step.status == "held":
                decide = self._decide_top_up if step.kind == "budget" else self._decide
                for name in ("manager", "deputy")[: self._sim.random.randint(1, 2)]:
                    self.soon(name, partial(decide, step, name), within=2)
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
        if verdict == "answer" and codec.loads(step.request)["needs_review"] and random.random() < 0.4:
            amount = BAD_AMOUNT
        if self._send(step, by, verdict, amount if verdict == "answer" else amount and {"amount": amount}):
            self._sim.note(
                f"chose to {verdict} {step.run_id} {step.key}"
                + (f" with {amount}" if amount and verdict != "reject" else "")
            )
            value = None if verdict == "reject" else amount or codec.loads(step.input)["amount"]
            # A bad edit is sent back, which opens the approval again. And a person may repeat a decision.
            if value != BAD_AMOUNT and (made := (id, by, verdict, value)) not in self._made:
                self._made.add(made)
                self.decisions[step.run_id, step.key].append((verdict, value))

    def _decide_top_up(self, step, by):
        """Adds the declared limit again, or half of it, or refuses."""
        verdict = self._sim.random.choice(("approve", "approve", "answer", "reject"))
        ((unit, declared),) = [each for each in codec.loads(step.input).items() if each[0] != "reason"]
        amount = Decimal(declared) / (2 if verdict == "answer" else 1)
        if self._send(step, by, verdict, str(amount) if verdict == "answer" else None):
            self._sim.note(f"chose to {verdict} {step.run_id} {step.key}")
            self._sim.seen[f"top_up_{verdict}"] += 1
            self.decisions[step.run_id, step.key].append(("reject" if verdict == "reject" else "approve", amount))
            if verdict != "reject":
                self.top_ups[step.run_id][step.key] = Counter({unit: amount})

    def _send(self, step, by, verdict, value):
        """Whether the client accepts the decision. `value` is the answer or the edit."""
        try:
            if verdict == "reject":
                self.client.reject(step.approval_id, by=by)
            elif verdict == "answer":
                self.client.answer(step.approval_id, value, by=by)
            else:
                self.client.approve(step.approval_id, by=by, edit=value)
        except (Conflict, Expired) as refusal:
            self._sim.seen[type(refusal).__name__] += 1
            self._sim.note(f"is refused: {refusal}")
        except NotFound:
            if not self._sim.database.rows("SELECT 1 FROM pruned_runs WHERE id = ?", step.run_id):
                raise
            self._sim.note(f"finds {step.run_id} pruned")
        else:
            return True
        return False

    def _stop_a_child(self, id):
        """Cancels or terminates a child or a grandchild of the run, behind its back."""
        sim = self._sim
        sql = """SELECT child.id FROM ripstop_runs AS child JOIN ripstop_runs AS parent ON parent.id = child.parent_id
                 WHERE child.ended_at IS NULL AND ? IN (parent.id, parent.parent_id) ORDER BY child.id"""
        for _ in range(50):
            sim.scheduler.pause(0.05)
            if (children := sim.database.rows(sql, id)) and sim.random.random() < 0.3:
                self._stop(sim.random.choice(children).id, sim.random.choice(("cancel", "terminate")))
                return

    def _terminate_a_child_in_a_call(self):
        """Just after the provider has heard from it, so that its parent is never told the cost."""
        sim, heard = self._sim, len(self._sim.provider.requests)
        for _ in range(500):
            sim.scheduler.pause(0.005)
            new, heard = sim.provider.requests[heard:], len(sim.provider.requests)
            if new and new[0].run.startswith("spender") and sim.random.random() < 0.4:
                self._stop(new[0].run, "terminate")
                return

    def _terminate(self, id):
        """Often after a cancel, which its children may or may not have heard of by then."""
        sim = self._sim
        while not sim.database.rows("SELECT 1 FROM ripstop_runs WHERE id = ?", id):
            sim.scheduler.pause(0.1)
        for how in sim.random.choice((["terminate"], ["cancel", "terminate"])):
            sim.scheduler.pause(sim.random.choice((0.02, 0.3, 2)) * sim.random.random())
            self._stop(id, how)

    def _stop(self, id, how):
        self._sim.stopped.add(id)
        self._sim.note(f"chose to {how} {id}")
        with suppress(Conflict):  # it has ended
            getattr(Run(self._connection, id), how)(by="operator")

    def _resolve(self, step):
        """Waits until no call or request is under way, as only then can anyone know what happened."""
        sim, ref = self._sim, codec.loads(step.input)["ref"]
        while self._is_unknown(step):
            if not sim.receiver.may_yet_pay(ref):
                paid = sim.receiver.paid(ref)
                finding = {"result": paid[0].amount} if paid else {sim.random.choice(("retry", "retry", "fail")): True}
                if paid and self._would_be_reviewed(step) and sim.random.random() < 0.5:
                    self._say(self._instant, step, {"result": BAD_AMOUNT})  # a slip that only a validator sees
                else:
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

    def _would_be_reviewed(self, step):
        sim = self._sim
        sql = "SELECT 1 FROM ripstop_steps WHERE run_id = ? AND key = ? AND due_at IS NULL AND called_until < ?"
        is_over = sim.database.rows(sql, step.run_id, step.key, sim.database_time() - 1)
        return step.name in ("wire", "wire_by_two") and is_over and step.run_id not in sim.stopped

    def _is_unknown(self, step):
        sql = """SELECT 1 FROM ripstop_steps
                 WHERE run_id = ? AND key = ? AND attempt = ? AND (status = 'in_doubt' OR waits_for = 'reconcile')"""
        return self._sim.database.rows(sql, step.run_id, step.key, step.attempt)

    def _say(self, connection, step, finding):
        self._sim.note(f"resolves {step.run_id} {step.key}: {finding}")
        try:
            Run(connection, step.run_id).resolve(step.key, by="operator", attempt=step.attempt, **finding)
        except (Conflict, NotFound) as refusal:  # a late result came first, or the call may still be running
            self._sim.note(f"is refused: {refusal}")
            return False
        self._sim.seen["resolved"] += 1
        return True
