"""A step goes only to a worker that has its run's workflow, unless it names a queue."""

import pytest

from tests.support.runs import open_approvals, step_named
from tests.support.waiting import wait_until


def company(app, name, paid, **options):
    @app.step(name="refund", **options)
    def refund(order: str) -> None:
        paid.append((name, order))

    @app.workflow(name=f"{name}_ticket")
    async def ticket(ctx, order: str, held: bool):
        await ctx.step(refund.options(approval=held), order)

    return app


@pytest.mark.parametrize(("queue", "payer"), [(None, "shop"), ("bank", "hotel")])
def test_another_app_with_a_step_of_the_same_name_leaves_it_alone(new_app, queue, payer):
    paid = []
    shop, hotel = (company(new_app(), name, paid, queue=queue) for name in ("shop", "hotel"))
    client = shop.client()
    with shop.worker():
        run = client.start("shop_ticket", {"order": "81", "held": True})
        (approval,) = open_approvals(client, 1)
    with hotel.worker():
        client.approve(approval.id, by="manager")
        client.start("hotel_ticket", {"order": "7", "held": False}).result(30)  # it came later, and was done
        if queue:
            wait_until(lambda: step_named(run, "refund#1").settled_at)
    with shop.worker():
        run.result(30)
    assert sorted(paid) == sorted([("hotel", "7"), (payer, "81")])
