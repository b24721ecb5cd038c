"""What the engine promises of payments, checked against the receiver's ledger.

world.py checks that a call after a rejection is approved, and people.py that a running call is not retried.
"""

from collections import defaultdict
from types import SimpleNamespace

from ripstop.kernel import codec
from tests.simulator import committees
from tests.simulator.invariants import always, at_the_end
from tests.simulator.workloads import APPROVAL_ABOVE


def _by_ref(sim):
    """Calls that share a business key share a `ref`, so what holds of a ref holds across runs too."""
    payments = defaultdict(list)
    for payment in sim.receiver.payments():
        payments[payment.ref].append(payment)
    return payments


def _duplicate_entries(sim):
    sql = """SELECT run_id, step, input
             FROM (SELECT run_id, step FROM every_entry WHERE kind = 'duplicate') AS entry
             JOIN (SELECT run_id, key AS step, input FROM every_step) AS asked USING (run_id, step)"""
    return [SimpleNamespace(**vars(row), ref=codec.loads(row.input).get("ref")) for row in sim.database.rows(sql)]


@at_the_end
def nothing_is_paid_twice(sim):
    for ref, payments in _by_ref(sim).items():
        if sum(payment.honours_key or not payment.excuse for payment in payments) > 1:
            yield f"{ref} was paid {len(payments)} times"
        elif len(payments) > 1:
            sim.seen[f"paid_twice_by_{next(payment.excuse for payment in payments if payment.excuse)}"] += 1


@at_the_end
def a_duplicate_that_is_reported_is_recorded(sim):
    recorded = {entry.ref for entry in _duplicate_entries(sim)}
    kept = {run.id for run in sim.database.rows("SELECT id FROM ripstop_runs")}  # a report needs its run
    for ref, payments in _by_ref(sim).items():
        if sum(payment.answered and payment.reported and payment.run in kept for payment in payments) > 1:
            sim.seen["duplicate_reported"] += 1
            if ref not in recorded:
                yield f"two calls reported that they paid {ref}, and the journal has no duplicate"


@at_the_end
def no_duplicate_is_recorded_without_cause(sim):
    """The engine cannot tell whose payment reconcile found, so a call that outlived `in_flight` is cause enough."""
    for entry in _duplicate_entries(sim):
        sim.seen["duplicate_of_one_payment"] += len(sim.receiver.paid(entry.ref)) < 2
        if not any(call.ref == entry.ref and call.excuse for call in sim.world.calls):
            yield f"{entry.run_id} {entry.step} is recorded as a duplicate"


@at_the_end
def the_journal_tells_the_truth_about_payments(sim):
    for step in sim.steps:
        if step.seq is None or step.policy is None or (policy := codec.loads(step.policy))["effect"] != "once":
            continue
        paid = sim.receiver.paid(codec.loads(step.input)["ref"])
        mine = [each for each in paid if (each.run, each.key) == (step.run_id, step.key) and not each.excuse]
        if step.status == "succeeded":
            if codec.loads(step.result) not in [payment.amount for payment in paid]:
                yield f"{step.run_id} {step.key} records a payment of {step.result} that was never made"
        elif mine:
            # With nothing to ask and no key to keep, garbage reaches the workflow, marked as unsure.
            on_its_own = step.business_key is None and not policy["reconciles"] and mine[0].trouble == "garbage"
            if on_its_own and step.status == "failed" and codec.loads(step.error)["details"].get("unsure"):
                sim.seen["paid_and_failed_unsure"] += 1
            else:
                yield f"{step.run_id} {step.key} paid, and is {step.status}"


@at_the_end
def a_key_that_was_paid_is_not_free(sim):
    bound = {key.key for key in sim.database.rows("SELECT key FROM ripstop_keys WHERE state != 'freed'")}
    keys = {(step.run_id, step.key): step.business_key for step in sim.steps}
    for payment in sim.receiver.payments():
        if keys[payment.run, payment.key] not in (None, *bound) and not payment.excuse:
            yield f"{payment.run} {payment.key} paid, and its key is free"


@at_the_end
def a_declared_refusal_fails_its_step(sim):
    steps = {(step.run_id, step.key): step for step in sim.steps}
    for call in sim.world.calls:
        step = steps[call.run, call.key]
        first = call.attempt == 1 and codec.loads(step.policy)["effect"] == "once"  # no earlier call can settle it
        heard = call.trouble == "declined" and first and call.reported and sim.world.was_undisturbed(call)
        if heard and (step.status, step.attempt, step.asks or 0, bool(step.unsure)) != ("failed", 1, 0, False):
            yield f"{call.run} {call.key} was declined, and is {step.status} after attempt {step.attempt}"


@always
def a_step_that_can_reconcile_is_never_left_to_a_person(sim):
    sql = """SELECT run_id, key, policy, error FROM ripstop_steps
             WHERE status = 'in_doubt' AND ask_at IS NULL AND due_at IS NULL"""
    for step in sim.database.rows(sql):
        if codec.loads(step.policy).get("reconciles"):
            yield f"nobody will ask about {step.run_id} {step.key} again: {step.error}"


@at_the_end
def only_what_was_approved_is_paid(sim):
    steps = {(step.run_id, step.key): step for step in sim.steps}
    for payment in sim.receiver.payments():
        step = steps[payment.run, payment.key]
        if step.name in committees.NAMES:
            continue
        asked, decisions = codec.loads(step.input)["amount"], sim.people.decisions[payment.run, payment.key]
        if decisions or (sim.registry.steps[step.handler].approval and asked > APPROVAL_ABOVE):
            if decisions[:1] != [("approve", payment.amount)]:
                yield f"{payment.run} {payment.key} paid {payment.amount}, and people decided {decisions}"
        elif payment.amount != asked:
            yield f"{payment.run} {payment.key} paid {payment.amount}, and was asked for {asked}"
