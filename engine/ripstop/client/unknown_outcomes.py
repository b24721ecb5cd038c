"""A step whose outcome is unknown, in words: what it waits for, and how to shorten that."""

from collections.abc import Callable
from datetime import datetime

from ripstop.client.info import DoubtInfo

_WAITS = {
    "call": "The call is still running on worker {worker}, past its deadline or its lease, and may yet take effect.",
    "reconcile": "Its reconcile function is being asked whether it happened.",
    "in_flight": (
        "Reconcile has found nothing, but the request can still arrive until {until}. It is asked again meanwhile, "
        "and if it finds nothing then, the call counts as not made."
    ),
    "recovery": "Reconcile failed, and a worker asks it again {again}.",
    "person": "Only a person can say whether it happened.",
}
_ADVICE = {
    "call": "Until it ends or that worker is stopped, the step cannot be run again or given up.",
    "reconcile": "That needs a worker, and no person.",
    "in_flight": (
        "To shorten the wait, set in_flight= on the reconcile function, or RIPSTOP_IN_FLIGHT. "
        "Resolve it only if you know what became of the request."
    ),
    "recovery": "It settles by itself once reconcile can answer. To end the wait sooner, check with the receiver.",
    "person": "Check with the receiver before you answer.",
}


def sentences(
    doubt: DoubtInfo, time: Callable[[datetime], str] = lambda at: f"{at:%Y-%m-%d %H:%M:%S} UTC"
) -> list[str]:
    """What it waits for, then what to do about that."""
    until = doubt.until and time(doubt.until)
    waits = _WAITS[doubt.waits_for].format(worker=doubt.worker, until=until, again=f"at {until}" if until else "now")
    return [waits, _ADVICE[doubt.waits_for]]
