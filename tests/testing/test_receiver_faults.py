import asyncio
import json
from datetime import timedelta

import pytest

from ripstop import App, NotDone, StepFailed, UsageError, current_step
from ripstop.testing import call, crash_everywhere

RECEIVER = "late garbage down"
LATE, GARBAGE, GOES_DOWN, IS_DOWN = (
    f"the receiver of pay#1 {deed}" for deed in ("books late", "answers garbage", "goes down", "is down")
)


class Shop:
    """Its bank deduplicates nothing, unless told to. `find` is given the ledger."""

    def __init__(self, find=None, in_flight=None, deduplicates=False, **options):
        self.app, self.ledger = App(), []

        @self.app.step(**options)
        def pay(order: str) -> str:
            """Pay."""
            if not (deduplicates and by_reference(self.ledger)):
                self.ledger.append(current_step().idempotency_key)
            return "receipt"

        if find:

            @pay.reconcile(in_flight=in_flight)
            def find_payment(order: str) -> str:
                if not find(self.ledger):
                    raise NotDone
                return "receipt"

        @self.app.workflow
        async def main(ctx):
            return await ctx.step(pay, "81")

        @self.app.workflow
        async def insistent(ctx):
            try:
                return await ctx.step(pay, "81")
            except StepFailed:
                return await ctx.step(pay, "81")

        @self.app.workflow
        async def parent(ctx):
            return await asyncio.gather(ctx.child(main), ctx.child(main))

        self.pay = pay

    def crash(self, workflow="main", inputs=None, **options):
        options = {"check": lambda run: len(self.ledger) == 1, "faults": RECEIVER} | options
        return crash_everywhere(self.app, workflow, inputs, reset=self.ledger.clear, **options)

    def failing_points(self, workflow="main", **options):
        with pytest.raises(AssertionError) as raised:
            self.crash(workflow, **options)
        return {line.strip() for line in raised.value.__notes__[-1].splitlines()[1:]}


def by_reference(ledger):
    return current_step().idempotency_key in ledger


def unreachable(ledger):
    raise ConnectionError


@pytest.mark.parametrize(
    ("options", "points"),
    [
        ({"find": by_reference}, [LATE, GARBAGE, GOES_DOWN]),
        ({"find": by_reference, "key": "pay:{order}", "retries": 1}, [LATE, GARBAGE, GOES_DOWN, IS_DOWN]),
        ({"find": by_reference, "in_flight": 0}, [LATE, GARBAGE, GOES_DOWN]),
        ({"find": by_reference, "in_flight": "3h", "retries": 1}, [LATE, GARBAGE, GOES_DOWN, IS_DOWN]),
        ({"effect": "idempotent", "deduplicates": True, "retries": 2}, [LATE, GARBAGE, GOES_DOWN, IS_DOWN]),
    ],
)
def test_a_careful_workflow_succeeds_at_every_point(options, points):
    assert Shop(**options).crash("insistent") == dict.fromkeys(["no crash", *points], "succeeded")


def test_every_fault_is_tried_by_default():
    shop = Shop(by_reference)
    statuses = crash_everywhere(shop.app, "main", reset=shop.ledger.clear, check=lambda run: len(shop.ledger) == 1)
    assert {"just after pay#1 ran", LATE, GARBAGE, GOES_DOWN} < set(statuses)


def test_paying_again_after_a_failure_is_caught_and_a_key_cures_it():
    shop = Shop()
    assert shop.failing_points("insistent", faults="crash, garbage", check=lambda run: len(shop.ledger) <= 1) == {
        GARBAGE
    }
    assert Shop(key="pay:{order}").crash("insistent")[GARBAGE] == "in_doubt"


def test_a_receiver_that_does_not_deduplicate_is_caught():
    assert Shop(effect="idempotent", retries=2).failing_points() == {LATE, GARBAGE, GOES_DOWN}


def test_a_reconcile_function_that_looks_in_the_wrong_place_is_caught():
    shop = Shop(lambda ledger: current_step().run in ledger, key="pay:{order}", retries=1)
    assert shop.failing_points() == {LATE, GARBAGE, GOES_DOWN}


def test_a_reconcile_function_that_invents_a_payment_is_caught():
    assert Shop(lambda ledger: True, retries=1).failing_points() == {IS_DOWN}


def test_a_refusal_that_covers_garbage_is_caught():
    shop = Shop(by_reference, key="pay:{order}", refusals=json.JSONDecodeError)
    assert shop.failing_points("insistent") == {GARBAGE}


def test_taking_a_timeout_for_no_payment_is_caught():
    shop = Shop(effect="idempotent", deduplicates=True)

    @shop.app.workflow
    async def hasty(ctx):
        try:
            await ctx.step(shop.pay, "81")
        except StepFailed:
            return "not paid"
        return "paid"

    def truthful(run):
        return (run.result() == "paid") == bool(shop.ledger)

    assert shop.failing_points(hasty, faults="late", check=truthful) == {LATE}


def test_a_late_call_runs_as_the_step_did_just_within_in_flight():
    app, events = App(), []

    @app.step
    async def pay() -> None:
        events.append((current_step().key, current_step().attempt, asked[:]))

    @pay.reconcile(in_flight="10m")
    async def find() -> None:
        asked.append(bool(events))
        if not events:
            raise NotDone

    @app.workflow
    async def main(ctx):
        began = ctx.now()
        await ctx.step(pay)
        return (ctx.now() - began).total_seconds()

    asked, took = [], []
    crash_everywhere(app, main, reset=events.clear, check=lambda run: took.append(run.result()), only=LATE)
    ((key, attempt, asked_before),) = events
    assert (key, attempt, set(asked_before), asked[len(asked_before) :]) == ("pay#1", 1, {False}, [True])
    assert took[0] == 0 and timedelta(minutes=9) < timedelta(seconds=took[1]) <= timedelta(minutes=10)


def test_a_run_is_checked_only_after_the_outage():
    shop, seen = Shop(by_reference), []

    def check(run):
        step = run.steps()[0]
        seen.append((step.status, step.settled_at - step.created_at >= timedelta(minutes=1)))

    shop.crash(only=GOES_DOWN, check=check)
    assert seen[-1] == ("succeeded", True)


def test_without_reconcile_the_late_payment_is_booked_before_the_check():
    statuses = Shop(key="pay:{order}").crash()
    assert statuses == {"no crash": "succeeded"} | dict.fromkeys([LATE, GARBAGE, GOES_DOWN], "in_doubt")


def test_a_reconcile_function_that_always_fails_ends_the_round_in_doubt():
    assert Shop(unreachable).crash(only=GARBAGE)[GARBAGE] == "in_doubt"


@pytest.mark.parametrize(
    ("find", "status"), [(by_reference, "succeeded"), (unreachable, "in_doubt"), (None, "in_doubt")]
)
def test_children_have_points_of_their_own(find, status):
    shop = Shop(find)
    statuses = shop.crash("parent", faults="down", check=lambda run: len(set(shop.ledger)) == len(shop.ledger) == 2)
    assert statuses == {"no crash": "succeeded", GOES_DOWN: status, f"{GOES_DOWN} [2]": status}


def test_reads_and_the_agents_own_steps_have_no_receiver():
    shop = Shop(by_reference)

    @shop.app.step(effect="read")
    def look() -> str:
        """Look."""
        return "broken"

    agent = shop.app.agent("desk", model="openai/gpt-5", tools=[look, shop.pay])
    script = [call("look", {}), call("pay", {"order": "81"}), "Paid."]
    statuses = shop.crash(agent, {"prompt": "Pay", "session": "s"}, model=script, faults=[" Garbage"])
    assert statuses == {"no crash": "succeeded", "the receiver of desk#1/pay#1 answers garbage": "succeeded"}


@pytest.mark.parametrize("faults", ["slow", "", [], None, ["crash", 1]])
def test_unknown_faults_are_refused(faults):
    with pytest.raises(UsageError, match="one or more of: crash, late, garbage, down"):
        Shop().crash(faults=faults)
