"""What the demo's workers load: the refund desk, with a bank whose first payment kills the process that made it."""

import os
import signal
from decimal import Decimal

from ripstop_workflows import bank
from ripstop_workflows.refund_desk import app, support

__all__ = ["app"]

_pay = bank.pay


def _pay_and_die(order_id: str, amount: Decimal, *, reference: str) -> bank.Payment:
    payment = _pay(order_id, amount, reference=reference)
    if len(bank.payments()) == 1:
        os.kill(os.getpid(), signal.SIGKILL)
    return payment


bank.pay = _pay_and_die
support.check_ready()  # imports LiteLLM now, so that the takeover does not wait for it
