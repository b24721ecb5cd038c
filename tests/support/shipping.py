"""Orders that are paid for and then shipped. Shipping fails until the file `fixed` exists. Effects go to `ledger`."""

from collections import Counter
from pathlib import Path

from ripstop import App, Approval, Context, NotDone, OutcomeUnknown, StepFailed

app = App()


def record(effect):
    with Path("ledger").open("a") as ledger:
        ledger.write(f"{effect}\n")


def ledger():
    return Counter(Path("ledger").read_text().splitlines())


def fix():
    Path("fixed").touch()


@app.step(effect="once")
def pay(n: int) -> None:
    record(f"pay {n}")


@app.step(approval=Approval(when=lambda n: False, role="manager"))
def refund(n: int) -> None:
    record(f"refund {n}")


@app.step(effect="idempotent", retries=0)
def ship(n: int) -> None:
    if not Path("fixed").exists():
        raise KeyError("iban")


@app.step(retries=0)
def mail(n: int) -> None:
    record(f"mail {n}")
    if not Path("fixed").exists():
        raise KeyError("id")


@app.step(approval=Approval(when=lambda n: False, role="manager"))
def notify(n: int) -> None:
    record(f"notify {n}")
    raise OutcomeUnknown("the line went dead")


@app.step
def wire(n: int) -> str:
    raise OutcomeUnknown("the bank hung up")


@app.step
def book(n: int) -> None:
    raise OutcomeUnknown("the agency hung up")


@book.reconcile(in_flight="1h")
def find_booking(n: int) -> None:
    raise NotDone


@app.workflow
async def order(ctx: Context, n: int) -> None:
    await ctx.step(pay, n)
    await ctx.step(ship, n)


@app.workflow
async def saga(ctx: Context, n: int) -> None:
    await ctx.step(pay, n)
    try:
        await ctx.step(ship, n)
    except StepFailed:
        await ctx.step(refund, n)
        raise


@app.workflow
async def letter(ctx: Context, n: int) -> None:
    await ctx.step(mail, n)


@app.workflow
async def basket(ctx: Context, n: int, of: str = "order") -> None:
    await ctx.child({"order": order, "idle": idle}[of], {"n": n})


@app.workflow
async def idle(ctx: Context, n: int) -> None:
    await ctx.sleep("1h")


@app.workflow
async def doubt(ctx: Context, n: int, call: str = "notify") -> None:
    await ctx.step({"notify": notify, "wire": wire, "book": book}[call], n)
