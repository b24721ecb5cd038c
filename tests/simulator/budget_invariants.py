"""What the engine promises of budgets, checked against the scripted provider's own bill.

An account's name is the id of the run that has it, and then the kind of its budget.
"""

from collections import Counter, defaultdict
from decimal import Decimal

from ripstop.kernel import codec
from tests.simulator.agent_workloads import BUDGETS, report_spend
from tests.simulator.invariants import at_the_end, ending_of

_UNITS = ("tokens", "calls", "usd")


def _requests_by_account(sim):
    requests = defaultdict(list)
    for request in sim.provider.requests:
        for account in request.task.get("accounts", ()):
            requests[account].append(request)
    return requests


def _bill(requests):
    return sum((request.cost for request in requests), Counter())


def _family(sim, run):
    """The run and its descendants, by id."""
    family = {run.id: run}
    for child in sim.runs:
        if child.parent_id == run.id:
            family |= _family(sim, child)
    return family


def _reports(sim):
    """Each account's spend as its workflow last saw it, unless a later generation went on to spend more."""
    runs = {run.id: run for run in sim.runs}
    for step in sim.steps:
        if step.name == report_spend.name and step.position > runs[step.run_id].start_position:
            report = codec.loads(step.input)
            yield runs[step.run_id], report["account"], Counter({unit: Decimal(report[unit]) for unit in _UNITS})


@at_the_end
def the_bill_never_exceeds_the_limit_and_its_top_ups(sim):
    for account, requests in _requests_by_account(sim).items():
        run, kind = account.split()
        added, bill = sum(sim.people.top_ups[run].values(), Counter()), _bill(requests)
        for unit, limit in BUDGETS[kind].limits.items():
            if bill[unit] > limit + added[unit]:
                yield f"{account} was billed {bill[unit]} {unit}, with a limit of {limit} and {added[unit]} added"


@at_the_end
def the_spend_covers_the_bill(sim):
    """In the limited unit. A limit on calls sets no max_tokens, so its holds may not cover the tokens."""
    requests = _requests_by_account(sim)
    for _, account, spent in _reports(sim):
        sim.seen["spend_above_bill"] += spent != (bill := _bill(requests[account]))
        if any(spent[unit] < bill[unit] for unit in BUDGETS[account.split()[1]].limits):
            yield f"{account} has spent {dict(spent)}, and was billed {dict(bill)}"


@at_the_end
def calls_that_report_their_usage_are_charged_just_that(sim):
    """Judged in runs that were left in peace, since a call that is given up on costs its whole hold."""
    requests = _requests_by_account(sim)
    for run, account, spent in _reports(sim):
        family = _family(sim, run)
        steps = [step for step in sim.steps if step.run_id in family]
        stopped = any(ending_of(each) not in ("succeeded", "BudgetExceeded") for each in family.values())
        gave_up = any(step.kind == "timer" and step.status == "succeeded" for step in steps)
        replies = [step.result for step in steps if step.kind == "model"]
        if not (stopped or gave_up) and all(reply and codec.loads(reply)["usage"]["known"] for reply in replies):
            sim.seen["spend_is_exact"] += 1
            if spent != (bill := _bill(requests[account])):
                yield f"{account} has spent {dict(spent)}, and was billed only {dict(bill)}"


@at_the_end
def a_rejected_top_up_is_not_asked_for_again(sim):
    """Within a generation, and the key of a top-up begins with that of its account."""
    top_ups = [step for step in sim.steps if step.name == "top_up"]
    for rejected in (step for step in top_ups if step.status == "rejected"):
        account = (rejected.run_id, rejected.key.rpartition("/")[0])
        for step in top_ups:
            if (step.run_id, step.key.rpartition("/")[0]) == account and step.cause >= rejected.seq:
                yield f"{step.run_id} asks for {step.key}, though {rejected.key} was rejected"
