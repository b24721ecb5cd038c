"""A stand-in for a bank. Its ledger is a file outside the journal, and it pays as often as it is asked."""

import os
from decimal import Decimal
from pathlib import Path

from pydantic import BaseModel

LEDGER = "ledger.jsonl"  # in the working directory


class Payment(BaseModel):
    order_id: str
    amount: Decimal
    reference: str


def pay(order_id: str, amount: Decimal, *, reference: str) -> Payment:
    payment = Payment(order_id=order_id, amount=amount, reference=reference)
    with open(LEDGER, "a", encoding="utf-8") as ledger:
        ledger.write(payment.model_dump_json() + "\n")
        ledger.flush()
        os.fsync(ledger.fileno())
    return payment


def find(reference: str) -> Payment | None:
    return next((payment for payment in payments() if payment.reference == reference), None)


def payments(folder: Path = Path()) -> list[Payment]:
    ledger = folder / LEDGER
    return [Payment.model_validate_json(line) for line in ledger.read_bytes().splitlines()] if ledger.exists() else []
