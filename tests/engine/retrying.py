"""A shop whose bad deploy a test can mend, for the tests of retries."""

from dataclasses import dataclass, field

from ripstop import Approval, NotDone, current_step


@dataclass
class Shop:
    """`broken` stands for a bad deploy, which a test mends by emptying it."""

    broken: set = field(default_factory=set)
    done: list = field(default_factory=list)
    keys: list = field(default_factory=list)

    def check(self, name):
        if name in self.broken:
            raise KeyError(name)


def open_shop(app):
    shop = Shop()

    def do(name: str) -> str:
        if name in shop.broken:
            raise NotDone(name)
        shop.done.append(name)
        return name

    def crash(name: str) -> str:
        shop.keys.append(current_step().idempotency_key)
        shop.check("crash")
        shop.done.append(name)
        return name

    shop.do, shop.crash = app.step(do), app.step(crash)
    shop.put = app.step(name="put", effect="idempotent", retries=0)(crash)
    shop.guarded = app.step(name="guarded", approval=Approval(role="boss", editable=["name"]))(do)
    return shop


def failed(run):
    assert run.wait(30) == "failed"
    return run


def mended(shop, run, **options):
    shop.broken.clear()
    run.retry(**options)
    return run
