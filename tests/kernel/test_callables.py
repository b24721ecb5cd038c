from contextvars import ContextVar
from dataclasses import dataclass
from decimal import Decimal
from functools import partial, update_wrapper

import pytest

from ripstop import App, Client, InvalidValue, NotDone, UsageError
from ripstop.testing import Harness


def pay(account: str, amount: Decimal, *, key: str = "") -> str:
    """Pay an amount."""
    return f"{account} {amount!r}"


@dataclass
class Payer:
    amount: str = "a field, not the parameter"

    def __call__(self, amount: Decimal) -> str:
        """Pay an amount."""
        return pay("ops", amount)


class AsyncPayer:
    """Pay an amount."""

    async def __call__(self, amount: Decimal) -> str:
        return pay("ops", amount)


@pytest.mark.parametrize(
    "function",
    [
        partial(pay, "ops", key="sk-bound"),
        partial(pay, account="ops", key="sk-bound"),
        update_wrapper(partial(pay, "ops", key="sk-bound"), pay),
        partial(Payer()),
        Payer(),
        AsyncPayer(),
    ],
)
def test_a_partial_or_an_object_is_a_step_of_the_parameters_that_are_left(function):
    app = App()
    step = app.step(name="pay", key="pay:{amount}")(function)
    step.reconcile(lambda amount: None)

    @app.workflow
    async def main(ctx):
        return await ctx.step(step, amount=5)

    with Harness(app) as harness:
        run = harness.start(main)
        assert (run.result(), run.steps()[0].input) == ("ops Decimal('5')", {"amount": "5"})
    assert step.__doc__ == "Pay an amount."


def test_what_a_partial_has_bound_cannot_be_replaced():
    step = App().step(name="pay")(partial(lambda account, **more: account, account="ours"))
    with pytest.raises(InvalidValue, match="account: there is no such parameter"):
        step.code.signature.check({"account": "theirs"})


def test_one_with_no_name_is_told_to_give_one():
    with pytest.raises(UsageError, match=r"no name for this use of pay. Give it one: app.step\(name="):
        App().step(partial(pay, "ops"))


@pytest.mark.parametrize("is_async", [False, True])
def test_each_attempt_begins_with_no_context_variable_set(is_async):
    app, customer, seen = App(), ContextVar("customer", default=None), []

    def work(name: str) -> None:
        seen.append(customer.get())
        customer.set(name)
        if len(seen) % 2:
            raise NotDone

    async def async_work(name: str) -> None:
        work(name)

    step = app.step(retries=1, backoff=0)(async_work if is_async else work)

    @app.workflow
    async def job(ctx, name: str) -> None:
        await ctx.step(step, name)

    with app.worker(concurrency=1):
        for name in "abc":
            Client(tenant=name).start(job, {"name": name}).result(30)
    assert seen == [None] * 6
