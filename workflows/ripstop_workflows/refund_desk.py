"""A refund desk: an agent that may pay money back, with a manager's approval above $200.

RIPSTOP_MODEL=openai/gpt-5 ripstop run ripstop_workflows.refund_desk --workflow ticket --input text="Order 81 broke"
"""

from decimal import Decimal

from pydantic import BaseModel

from ripstop import App, Approval, Context, NotDone, current_step
from ripstop_workflows import bank

app = App()


class NotRefundable(Exception):
    """The refund was turned down before the bank was asked."""


class Order(BaseModel):
    item: str
    paid: Decimal


ORDERS = {
    "81": Order(item="espresso machine", paid=Decimal("349.00")),
    "82": Order(item="milk jug", paid=Decimal("19.50")),
}


@app.step(effect="read", timeout="30s")
def lookup_order(order_id: str) -> Order:
    """Look up an order by its number."""
    if order_id not in ORDERS:
        raise LookupError(f"There is no order {order_id!r}.")
    return ORDERS[order_id]


@app.step(
    key="refund:{order_id}",  # one refund for each order, however often a model or a customer asks
    approval=Approval(
        when=lambda amount: amount > 200,
        role="manager",
        summary="Refund {amount} for order {order_id}",
        expires="3d",
        editable=["amount"],
    ),
    refusals=NotRefundable,  # any other exception may have come after the money left
)
def refund(order_id: str, amount: Decimal) -> bank.Payment:
    """Pay money back to the customer."""
    if (order := ORDERS.get(order_id)) is None:
        raise NotRefundable(f"There is no order {order_id!r}.")
    if not 0 < amount <= order.paid:
        raise NotRefundable(f"A refund for order {order_id} must be more than 0 and at most {order.paid}.")
    return bank.pay(order_id, amount, reference=current_step().idempotency_key)


@refund.reconcile(in_flight="30s")  # until then, a payment that the bank does not show may still be on its way
def find_refund(order_id: str, amount: Decimal) -> bank.Payment:
    """After a crash or an unexpected error, the bank is asked whether the money left."""
    if payment := bank.find(current_step().idempotency_key):
        return payment
    raise NotDone


support = app.agent(
    "support",
    instructions="""
        You settle refund requests. First look up the order. If the item came broken, refund what was paid.
        Then tell the customer, in one sentence, what you did.
    """,
    tools=[lookup_order, refund],
    max_turns=8,
)


@app.workflow
async def ticket(ctx: Context, text: str) -> str:
    """Settle one customer's message, and give the reply."""
    reply: str = await ctx.agent(support, text)
    return reply
