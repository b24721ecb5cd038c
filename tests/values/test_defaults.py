"""A default is drawn once, and a type may change harmlessly under a waiting run or a used key."""

import asyncio
import dataclasses
import math
from decimal import Decimal
from typing import Annotated, Any
from uuid import UUID, uuid4

import pytest
from pydantic import AfterValidator, BaseModel, Field, create_model

from ripstop import App, Approval, Context, InvalidValue, NotDone, RunFailed, WouldRepeat
from ripstop.kernel.execution import Execution
from ripstop.kernel.records import Issued, Start
from ripstop.kernel.replay import Mismatch
from ripstop.kernel.values import drawn
from ripstop.testing import Harness, answer


class Ticket(BaseModel):
    amount: int
    ref: UUID = Field(default_factory=uuid4)


@dataclasses.dataclass
class Slip:
    amount: int
    ref: UUID = dataclasses.field(default_factory=uuid4)


@pytest.mark.parametrize("kind", [Ticket, Slip])
@pytest.mark.parametrize("source", ["input", "parameter", "signal", "answer", "agent", "code", "child"])
def test_a_default_is_the_same_after_every_restart(kind, source):
    app, refs = App(), []
    clerk = app.agent("clerk", output=kind)

    @app.step
    def note(ticket: kind) -> None:
        refs.append(ticket.ref)

    @app.workflow
    async def inner(ctx, ticket: kind) -> None:
        await ctx.step(note, ticket)

    @app.workflow
    async def main(ctx, given: kind, ref: UUID = Field(default_factory=uuid4)) -> UUID:  # noqa: B008
        match source:
            case "input":
                ticket = given
            case "parameter":
                ticket = kind(amount=5, ref=ref)
            case "signal":
                ticket = await ctx.receive("ticket", schema=kind)
            case "answer":
                ticket = await ctx.ask("Which?", schema=kind)
            case "agent":
                ticket = await ctx.agent(clerk, "Which?")
            case _:
                ticket = kind(amount=5)
        for _ in range(2):
            await (ctx.child(inner, {"ticket": ticket}) if source == "child" else ctx.step(note, ticket))
            await ctx.sleep("1h")
        return ticket.ref

    with Harness(app, model=['{"amount": 5}'], decisions={"ask": answer({"amount": 5})}) as harness:
        run = harness.start(main, {"given": {"amount": 5}})
        run.signal("ticket", {"amount": 5})
        for _ in range(2):
            harness.work()
            harness.deploy(app)
            harness.skip("1h")
        assert refs == [run.result()] * 2


def test_a_default_that_only_the_step_sees_strands_no_run():
    app = App()

    @app.step
    def note(ticket: Ticket) -> int:
        return ticket.amount

    @app.workflow
    async def main(ctx) -> int:
        amount = await ctx.step(note, {"amount": 5})
        await ctx.sleep("1h")
        return amount

    with Harness(app) as harness:
        run = harness.start(main)
        harness.deploy(app)
        assert run.result() == 5


def desk(order, paid, result=None, **given):
    """Pays for one order that a step found and for one that it makes, and waits in between."""
    app = App()

    @app.step(effect="read")
    def find() -> result or order:
        return order(id="81", amount=5, **given)

    @app.step(key="refund:{order.id}")
    def refund(order: result or order) -> str:
        paid.append(order)
        return "paid"

    @app.workflow
    async def main(ctx) -> list[str]:
        found = await ctx.step(find)
        receipts = [await ctx.step(refund, found), await ctx.step(refund, order(id="82", amount=5, **given))]
        await ctx.sleep("1h")
        receipts.append(await ctx.step(refund, found))
        await ctx.sleep("1h")
        return receipts

    return app


def model(name="Order", **fields):
    return create_model(name, **{"id": (str, ...), "amount": (int, ...)} | fields)


def dataclass(*fields):
    return dataclasses.make_dataclass("Order", [("id", str), ("amount", int), *fields])


@pytest.mark.parametrize(
    ("before", "after"),
    [
        (model(), model(note=(str | None, None))),
        (model(), model(currency=(str, "EUR"), tags=(list[str], Field(default_factory=list)))),
        (model(), model(ref=(UUID, Field(default_factory=uuid4)))),
        (model(currency=(str, "EUR")), model(currency=(str, "EUR"), note=(str, ""))),
        (model(note=(str, "")), model()),
        (model(), model("Purchase")),
        (model(), model(amount=(Decimal, ...))),
        (model(id=(str, ...)), model(id=(Decimal, ...))),
        (dataclass(), dataclass(("currency", str, "EUR"))),
    ],
)
def test_a_harmless_change_to_a_type_strands_no_run_and_conflicts_with_no_key(before, after):
    paid = []
    with Harness(desk(before, paid)) as harness:
        run = harness.start("main")
        harness.deploy(desk(after, paid))
        harness.skip("1h")
        harness.deploy(desk(after, paid))
        assert run.result() == harness.run("main") == ["paid"] * 3
    assert len(paid) == 2


def test_a_type_may_become_a_union_with_a_twin():
    paid, order = [], model()
    with Harness(desk(order, paid)) as harness:
        run = harness.start("main")
        harness.deploy(desk(order, paid, result=model("Quote") | order))
        assert run.result() == ["paid"] * 3


def test_a_renamed_member_of_a_union_is_not_taken_for_its_twin():
    paid, order, quote, purchase = [], model(), model("Quote"), model("Purchase")
    with Harness(desk(order, paid, result=order | quote)) as harness:
        run = harness.start("main")
        harness.deploy(desk(purchase, paid, result=quote | purchase))
        harness.skip("1h")
        assert run.status() == "stuck" and "it is a Order" in run.info().error


@pytest.mark.parametrize(("currency", "conflicts"), [("EUR", False), ("USD", True)])
def test_a_key_tells_a_default_that_is_spelled_out_from_another_value(currency, conflicts):
    paid, order = [], model(currency=(str, "EUR"))
    with Harness(desk(order, paid)) as harness:
        harness.run("main")
        harness.deploy(desk(order, paid, currency=currency))
        if conflicts:
            with pytest.raises(RunFailed, match="KeyConflict"):
                harness.run("main")
        else:
            assert harness.run("main") == ["paid"] * 3
    assert len(paid) == 2


def test_of_two_workers_that_drew_at_once_the_one_that_lost_replays():
    app = App()

    @app.workflow
    async def main(ctx, ticket: Ticket) -> None:
        await ctx.sleep(1)

    winner, loser = (Execution(main, Start("r", "e", '{"ticket":{"amount":5}}', 0.0, 1000), Context) for _ in range(2))
    for execution in (winner, loser):
        execution.feed(-1, (), ())
    with pytest.raises(Mismatch, match="input/defaults#1"):
        loser.feed(0, [Issued(each.key, each.kind, each.digest, each.input) for each in winner.pending().commands], ())


@pytest.mark.parametrize("kind", [Ticket, Slip])
@pytest.mark.parametrize("had_one", [True, False])
def test_every_attempt_at_an_edited_call_gets_the_same_default(kind, had_one):
    app, refs = App(), []

    @app.step(approval=Approval(editable=["ticket"]), effect="idempotent", retries=1)
    def pay(ticket: kind | None) -> int:
        refs.append(ticket.ref)
        if len(refs) == 1:
            raise TimeoutError
        return ticket.amount

    @app.workflow
    async def main(ctx) -> int:
        return await ctx.step(pay, {"amount": 5} if had_one else None)

    with Harness(app) as harness:
        run = harness.start(main)
        [approval] = harness.client.approvals()
        harness.client.approve(approval.id, by="ana", edit={"ticket": {"amount": 3}})
        harness.skip("1h")
        if had_one:
            assert run.result() == 3 and refs == [UUID(approval.arguments["ticket"]["ref"])] * 2
        else:
            assert (run.status(), refs) == ("paused", []) and "Give it in the edit" in run.steps()[0].error


class Stamped(BaseModel):
    amount: int
    ref: UUID = Field(default_factory=uuid4, exclude=True)
    seen: Annotated[str | None, AfterValidator(lambda seen: seen or uuid4().hex)] = Field(None, validate_default=True)


def test_what_a_validator_made_of_an_input_stays_whatever_it_would_say_now():
    app, seen, is_open = App(), [], [True]

    def in_time(day):
        assert is_open[0], "it is too late"
        return day

    day = Annotated[str, AfterValidator(in_time)]

    @app.step(effect="read")
    def quote() -> day:
        return "monday"

    @app.workflow
    async def main(ctx, order: Stamped, by: day) -> None:
        seen.append((order, by, await ctx.step(quote)))
        await ctx.sleep("1h")

    with Harness(app) as harness:
        run = harness.start(main, {"order": {"amount": 5}, "by": "friday"})
        is_open[0] = False
        harness.deploy(app)
        run.result()
    assert len(seen) == 2 and seen[0] == seen[1]


def test_a_default_that_a_deploy_adds_to_a_held_call_is_the_same_for_its_reconcile():
    def code(**more):
        app, payment = App(in_flight=0), model(**more)

        @app.step(approval=True, key="pay:{order.id}", retries=1)
        def pay(order: payment) -> str:
            bank.append(order.ref)
            raise TimeoutError

        @pay.reconcile
        def find(order: payment) -> str:
            if order.ref not in bank:
                raise NotDone
            return "paid"

        @app.workflow
        async def main(ctx) -> str:
            return await ctx.step(pay, {"id": "81", "amount": 5})

        return app

    bank = []
    with Harness(code()) as harness:
        run = harness.start("main")
        harness.deploy(code(ref=(UUID, Field(default_factory=uuid4))))
        harness.client.approve(harness.client.approvals()[0].id, by="ana")
        assert (run.result(), len(bank)) == ("paid", 1)


def test_a_fork_keeps_what_a_kept_answer_drew_and_does_not_trust_a_drawn_key():
    app, refs = App(), []

    @app.step(effect="read")
    def rate() -> int:
        return 1

    @app.step(effect="read")
    def note(ref: UUID) -> None:
        refs.append(ref)

    @app.step(key="pay:{ticket.ref}")
    def pay(ticket: Ticket) -> None: ...

    @app.workflow
    async def main(ctx) -> None:
        ticket, _ = await asyncio.gather(ctx.ask("Which?", schema=Ticket), ctx.step(rate))
        await ctx.step(note, ticket.ref)
        await ctx.step(pay, Ticket(amount=5))

    with Harness(app, decisions={"ask": answer({"amount": 5})}) as harness:
        (run := harness.start(main)).result()
        with pytest.raises(WouldRepeat, match="pay#1"):
            run.fork("rate")
        run.fork("rate", repeat_effects=True).result()
    assert len(refs) == 2 and refs[0] == refs[1]


def test_an_edit_never_gives_one_item_the_default_of_another():
    with pytest.raises(InvalidValue, match=r"lines\.0\.ref would be drawn anew"):
        drawn.inherit([Ticket(amount=2)], [{"amount": 2}], [Ticket(amount=1), Ticket(amount=2)], "lines")


def test_a_constant_default_of_a_workflow_is_not_stored():
    app = App()

    @app.workflow
    async def main(ctx, ticket: Ticket, limit: float = math.inf, key: Any = len) -> bool:
        return limit > ticket.amount and key is len

    with Harness(app) as harness:
        assert harness.run(main, {"ticket": {"amount": 5}})
