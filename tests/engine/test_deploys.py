from typing import Annotated

import pytest
from pydantic import AfterValidator

from ripstop import Approval, Conflict, RunFailed
from tests.support.runs import step_named, wait_for_status


@pytest.fixture
def paid():
    return []


@pytest.fixture
def deploy(new_app, paid):
    """Makes the app with some change to its code."""

    def deploy(amount=500, threshold=200, name="refund", check=None, version=1, app=None):
        app = app or new_app()

        @app.step(
            name=f"{name}{version if version > 1 else ''}", approval=Approval(when=lambda amount: amount > threshold)
        )
        def refund(amount: int) -> int:
            paid.append(amount)
            return amount

        @app.step(name=f"check{version}")
        def fraud_check():
            paid.append("checked")

        @app.workflow(version=version)
        async def main(ctx):
            if check == "always" or (check == "patched" and ctx.patched("fraud-check")):
                await ctx.step(fraud_check)
            return await ctx.step(refund, amount)

        return app

    return deploy


def pause(app):
    with app.worker():
        run = app.client().start("main")
        assert run.wait(30) == "paused"
    return run, app.client().approvals(run.id)[0].id


@pytest.mark.parametrize(
    ("change", "difference"),
    [
        ({"amount": 575}, "stuck at step refund#1: the code now passes amount=575, the journal has amount=500"),
        ({"name": "pay_back"}, "the code now asks for pay_back#1, the journal has refund#1"),
        ({"check": "always"}, "the code now asks for check1#1, the journal has refund#1"),
    ],
)
def test_changed_code_is_visibly_stuck_and_rolling_back_frees_it(deploy, client, paid, change, difference):
    run, approval = pause(deploy())
    client.approve(approval, by="manager")
    with deploy(**change).worker():
        wait_for_status(run, "stuck")
        assert difference in run.info().error
        run.resume()
        wait_for_status(run, "stuck")
    with deploy().worker():
        assert run.result(30) == 500
    assert paid == [500]
    with pytest.raises(Conflict, match="not stuck"):
        run.resume()


def test_a_waiting_approval_binds_though_new_code_would_not_ask(deploy, client, paid):
    run, approval = pause(deploy())
    with deploy(threshold=1000).worker():
        client.reject(approval, by="manager")
        with pytest.raises(RunFailed, match="manager rejected"):
            run.result(30)
    assert paid == []


def test_a_patch_applies_to_new_runs_only_and_can_be_removed_later(deploy, client, paid):
    old, old_approval = pause(deploy())
    new, new_approval = pause(deploy(check="patched"))
    with deploy(check="patched").worker():
        client.approve(old_approval, by="manager")
        assert old.result(30) == 500
    with deploy(check="always").worker():
        client.approve(new_approval, by="manager")
        assert new.result(30) == 500
    assert paid == ["checked", 500, 500]


def test_versions_run_side_by_side(deploy, client):
    old, approval = pause(deploy())
    with deploy(amount=100, version=2, app=deploy()).worker():
        client.approve(approval, by="manager")
        new = client.start("main")
        assert [(run.result(30), run.info().version) for run in (old, new)] == [(500, 1), (100, 2)]


def test_a_worker_leaves_what_it_lacks_to_one_that_has_it(deploy, new_app, client):
    other = new_app()

    @other.workflow
    async def unrelated(ctx):
        return "served"

    with other.worker():
        runs = [client.start("main") for _ in range(3)]
        assert client.start("unrelated").result(30) == "served"
        assert {run.status() for run in runs} == {"queued"}
        with deploy(amount=100).worker():
            assert [run.result(30) for run in runs] == [100] * 3


def test_arguments_that_new_code_does_not_take_wait_for_code_that_does(deploy, new_app, client, paid):
    run, approval = pause(deploy())
    changed = new_app()

    @changed.step
    def refund(cents: int):
        paid.append(cents)

    @changed.workflow
    async def main(ctx):
        await ctx.step(refund, 50000)

    client.approve(approval, by="manager")
    with changed.worker():
        wait_for_status(run, "stuck")
    assert (step_named(run, "refund#1").status, paid) == ("waiting", [])


@pytest.mark.parametrize("edit", [None, {"amount": 400}])
def test_a_new_validator_cannot_change_an_approved_amount(new_app, client, paid, edit):
    def deploy(fee):
        app = new_app()

        @app.step(approval=Approval(editable=["amount"]))
        def refund(amount: Annotated[int, AfterValidator(lambda amount: amount + fee)]):
            paid.append(amount)

        @app.workflow
        async def main(ctx):
            await ctx.step(refund, 500)

        return app

    run, approval = pause(deploy(0))
    client.approve(approval, by="manager", edit=edit)
    with deploy(75).worker():
        wait_for_status(run, "stuck")
    assert paid == []
