"""A workflow's commands as new rows of steps."""

from dataclasses import asdict, dataclass
from typing import Any

from ripstop.journal.db.transactions import Transaction
from ripstop.journal.lifecycle import steps
from ripstop.journal.records import Claim, Hint, Position
from ripstop.kernel import codec
from ripstop.kernel.records import MARKERS, Command, Kind

NewStep = dict[str, Any]  # by column, but `due_in` and `expires_in` are seconds from now, and `budgets` is a child's

# The columns that a command fixes, with their PostgreSQL types.
COLUMNS = {
    **dict.fromkeys(("key", "kind", "name", "handler", "queue", "status", "waits_for", "input", "digest"), "text"),
    **dict.fromkeys(("policy", "idempotency_key", "holder", "rate_lane", "workflow"), "text"),
    **dict.fromkeys(("position", "cause", "attempt"), "int"),
    "shielded": "boolean",
}
_RARE = ("business_key", "seat_lane", "child_id", "request", "standby", "approval_id", "role")  # see `is_plain`
_SPECIAL = (Kind.RECEIVE, Kind.CHILD, Kind.BUDGET, Kind.NOTE, Kind.RELEASE)
_INSERT = f"""
    INSERT INTO ripstop_steps ({", ".join([*COLUMNS, *_RARE])}, run_id, created_at, started_at, due_at, expires_at)
    VALUES (:{", :".join([*COLUMNS, *_RARE])}, :run, :now, CASE WHEN :attempt = 1 THEN :now END, :now + :due_in,
            :now + :expires_in)"""


@dataclass(frozen=True, slots=True)
class HandOver:
    """The step that the advancing worker will run itself, so it is stored already claimed."""

    key: str
    holder: str


def is_plain(command: Command) -> bool:
    """Whether inserting its row is all there is to do."""
    shares = command.business_key is not None or command.seat_lane is not None
    guarded = command.request is not None or command.standby is not None
    return not (shares or guarded or command.kind in _SPECIAL)


def new_steps(tx: Transaction, at: Position, commands: list[Command], hand_over: HandOver | None) -> list[NewStep]:
    return [_new_step(tx, at, command, at.issued + n, hand_over) for n, command in enumerate(commands, start=1)]


def _new_step(tx: Transaction, at: Position, command: Command, position: int, hand_over: HandOver | None) -> NewStep:
    identity = steps.identity(at.seed, command.key)
    step = {
        "key": command.key,
        "position": position,
        "cause": command.cause,
        "kind": command.kind.value,
        "name": command.name,
        "handler": command.handler,
        "queue": command.queue or at.queue,
        "workflow": at.workflow if command.handler and not command.queue else None,
        "input": command.input,
        "digest": command.digest,
        "policy": command.policy and steps.policy_text(command.policy),
        "idempotency_key": identity[:32],
        "attempt": 0,
        "holder": None,
        "rate_lane": command.rate_lane,
        "shielded": command.shielded,
        "waits_for": None,
        "due_in": None,
    }
    if request := command.request:
        step |= {"request": codec.dumps(asdict(request)), "role": request.role, "insist": request.insist}
        step["approval_id"] = steps.approval_id(at.seed, command.key)
    if command.standby and command.business_key is not None:
        step["standby"] = codec.dumps(asdict(command.standby))
    if command.wants:
        step["request"] = command.wants
    if command.seat_lane is not None:
        step["seat_lane"] = command.seat_lane
    if command.kind in MARKERS:
        return step | {"status": "succeeded"}
    if command.business_key is not None:
        return step | {"status": "waiting", "waits_for": "key", "business_key": command.business_key}
    if request:
        return step | {"status": "held", "due_in": request.expires, "expires_in": request.expires}
    if command.seat_lane is not None:
        return step | {"status": "waiting", "waits_for": "seat"}
    if command.kind == Kind.CHILD:
        child = {"child_id": f"{command.name:.100}-{identity[32:52]}", "budgets": command.budgets}
        return step | {"status": "waiting", "waits_for": "child", **child}
    if command.kind == Kind.BUDGET:
        return step | {"status": "waiting", "waits_for": command.name}
    if command.kind == Kind.RELEASE:
        return step | {"status": "waiting", "waits_for": "release", "releases": codec.loads(command.input)["key"]}
    if command.handler is None:
        waits_for = "signal" if command.kind == Kind.RECEIVE else "time"
        return step | {"status": "waiting", "waits_for": waits_for, "due_in": command.delay}
    if hand_over and hand_over.key == command.key:
        return step | {"status": "running", "attempt": 1, "holder": hand_over.holder, "due_in": tx.settings.lease}
    return step | {"status": "ready", "due_in": tx.grace}


def insert(tx: Transaction, run: str, now: float, new: list[NewStep]) -> None:
    if new:
        tx.run_many(_INSERT, [dict.fromkeys([*_RARE, "expires_in"]) | step | {"run": run, "now": now} for step in new])


def send_off(tx: Transaction, run: str, new: list[NewStep], restored: bool) -> Claim | None:
    """Tell of the steps that are ready. Gives the claim on the one that was handed over."""
    claim = None
    for step in new:
        named = run, step["key"], step["kind"], step["name"], step["queue"], step["handler"]
        if step["status"] == "ready":
            tx.news.hints.append(Hint(*named, workflow=step["workflow"]))
        elif step["status"] == "running":
            policy = steps.policy_of(step["policy"])
            claim = Claim(*named, 1, step["input"], policy, step["idempotency_key"], restored=restored)
    return claim
