"""The script that stands in for a model."""

import json

from ripstop.testing.scripted_model import Message, Reply, call, say, tool_results

ORDER = "81"
COMPLAINT = f"Order {ORDER} came broken. Please refund it."


def clerk(messages: list[Message]) -> Reply:
    """Looks the order up, refunds what the lookup says was paid, and reports what the refund says was sent."""
    results = [json.loads(result) for result in tool_results(messages)]
    if not results:
        return call("lookup_order", {"order_id": ORDER})
    if len(results) == 1:
        return call("refund", {"order_id": ORDER, "amount": results[0]["paid"]})
    order, payment = results
    return say(f"We are sorry about the {order['item']}, and have refunded ${payment['amount']}.")
