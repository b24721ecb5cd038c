from contextlib import closing
from datetime import date
from decimal import Decimal
from typing import Annotated, Literal

import pytest
from pydantic import AfterValidator, BaseModel, Field

from ripstop import App, Approval, Budget
from ripstop.errors import RunFailed
from ripstop.kernel.shapes import Shape
from ripstop.testing.evaluation.cap import Cap
from ripstop.testing.evaluation.rehearsal import Rehearsal
from ripstop.testing.evaluation.samples import sample
from ripstop.testing.loopback import LoopbackServer, Response
from ripstop.tools import Files
from tests.support.mcp_servers import bank_server, payments


class Receipt(BaseModel):
    outcome: str
    amount: Decimal = Field(gt=5)
    share: float = Field(gt=0, lt=1)
    count: int = Field(le=-3, multiple_of=2)
    day: date
    code: str = Field(min_length=12)
    kind: Literal["card", "cash"]
    pair: tuple[int, bool]
    parts: list["Receipt"]
    parent: "Receipt | None"


class Coded(BaseModel):
    code: str = Field(pattern="^R-[0-9]+$")


def test_a_sample_fits_its_type():
    shape = Shape(Receipt)
    assert shape.load(sample(shape.schema(), "x", turn=1)).kind == "cash"


def test_nothing_but_reads_is_performed_in_a_run_or_its_children(tmp_path):
    app, done = App(f"sqlite:///{tmp_path}/own.db"), []
    app.use(files := Files("files", root=tmp_path, mode="write"))

    @app.step(approval=Approval(role="finance"))
    def pay(amount: int) -> Receipt:
        done.append("pay")

    @pay.reconcile
    def find(amount: int) -> Receipt:
        done.append("reconcile")

    @app.step(effect="idempotent")
    async def mark():
        done.append("mark")

    @app.step(effect="read")
    def look() -> int:
        done.append("look")
        return 7

    @app.workflow
    async def inner(ctx):
        await ctx.sleep("30 days")
        await files.call(ctx, "files_write", path="made.txt", content="x")
        return await ctx.step(mark)

    @app.workflow
    async def outer(ctx):
        receipt = await ctx.step(pay, await ctx.step(look))
        return [receipt.outcome, await ctx.child(inner), await ctx.ask("Sure?"), await ctx.ask("So?", schema=bool)]

    with Rehearsal(app) as rehearsal:
        assert rehearsal.run(outer) == ["simulated", {"outcome": "simulated"}, "yes", True]
        assert len(rehearsal.simulated) == 3
    assert done == ["look"]
    assert list(tmp_path.iterdir()) == []


def test_a_type_that_cannot_be_invented_asks_for_a_fixture():
    app = App()

    @app.step
    def pay() -> Coded:
        raise AssertionError

    @app.workflow
    async def main(ctx):
        return (await ctx.step(pay)).code

    with Rehearsal(app) as rehearsal, pytest.raises(RunFailed, match="pay needs a fixture"):
        rehearsal.run(main)
    with Rehearsal(app, fixtures=lambda *_: {"code": "R-1"}) as rehearsal:
        assert rehearsal.run(main) == "R-1"


def test_a_server_is_asked_for_its_tools_and_never_to_pay(tmp_path):
    app = App()
    app.use(bank := bank_server(tmp_path))

    @app.workflow
    async def main(ctx):
        return await bank.call(ctx, "pay", order="81", amount=5, request_id="r")

    with closing(bank), Rehearsal(app) as rehearsal:
        assert rehearsal.run(main) == {"outcome": "simulated"}
    assert not payments(tmp_path)


def test_any_queue_is_served_and_no_notice_is_sent(request):
    heard = []
    server = LoopbackServer(lambda sent: heard.append(sent) or Response({}))
    request.addfinalizer(server.stop)
    app = App(webhook_url=server.url, webhook_secret="a" * 44)

    @app.workflow
    async def inner(ctx):
        await ctx.sleep("1 day")
        return await ctx.ask("Sure?")

    @app.workflow
    async def outer(ctx):
        return await ctx.child(inner, queue="elsewhere")

    with Rehearsal(app) as rehearsal:
        assert rehearsal.run(outer) == "yes"
        assert rehearsal._worker.settings.webhook_url is None
    assert heard == []


def test_ctrl_c_in_a_step_ends_the_rehearsal():
    app = App()

    @app.step(effect="read", retries=3)
    def look():
        raise KeyboardInterrupt

    @app.workflow
    async def main(ctx):
        await ctx.step(look)

    with Rehearsal(app) as rehearsal, pytest.raises(KeyboardInterrupt):
        rehearsal.run(main)


def test_a_stand_in_that_raises_leaves_doubt_and_the_real_reconcile_is_never_asked():
    app, asked = App(), []

    def broken(value):
        raise RuntimeError("a validator's own bug")

    @app.step(key="pay")
    def pay() -> Annotated[int, AfterValidator(broken)]:
        raise AssertionError

    @pay.reconcile
    def find():
        asked.append(True)

    @app.workflow
    async def main(ctx):
        await ctx.step(pay)

    with Rehearsal(app) as rehearsal:
        assert (rehearsal.start(main).wait(), asked) == ("in_doubt", [])


def test_a_wait_for_a_signal_is_named_without_advice_for_tests():
    app = App()

    @app.workflow
    async def main(ctx):
        await ctx.receive("paid")

    with Cap(Budget(calls=1)).play(app, main, {}) as played:
        assert played.obstacle.endswith("waits for the signal 'paid' at step paid#1, and nothing sends it.")
