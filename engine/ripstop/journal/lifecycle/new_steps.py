"""A workflow's commands as new rows of steps, each in its first state."""

from collections.abc import Callable, Iterable
from dataclasses import asdict, dataclass
from typing import Any, NamedTuple

from ripstop.journal.db.dialect import record_set
from ripstop.journal.db.transactions import Transaction
from ripstop.journal.lifecycle import steps
from ripstop.journal.records import Position
from ripstop.journal.tables import StepRow
from ripstop.kernel import codec
from ripstop.kernel.records import MARKERS, Command, Kind
from ripstop.kernel.states import StepStatus, Wait

_DEFAULTS = {name: {"integer": 0, "boolean": False}.get(type) for name, type in steps.TYPES.items()} | {"seq": None}
# The defaults are the class's, so a new row's own attributes are just the columns to insert.
_NewRow: Callable[[], StepRow] = type("_NewRow", (), _DEFAULTS)
_WAITS = {Kind.CHILD: Wait.CHILD, Kind.RELEASE: Wait.RELEASE, Kind.RECEIVE: Wait.SIGNAL}


@dataclass(frozen=True, slots=True)
class HandOver:
    """The step that the advancing worker will run itself, so it is stored already claimed."""

    key: str
    holder: str


class NewStep(NamedTuple):
    row: StepRow
    due_in: float | None  # seconds from when it is stored
    command: Command

    def parameters(self, n: int) -> dict[str, Any]:
        """As `insert` reads it, for the run that is number `n` in the statement."""
        columns = {name: value for name, value in vars(self.row).items() if value is not None}
        return columns | {"n": n, "due_in": self.due_in}


def insert(columns: Iterable[str]) -> str:
    """A part of a SetStatement, whose `found` has each run's `n` and `now`. The other columns get their defaults."""
    types = {name: steps.TYPES[name] for name in columns if name in steps.TYPES}
    return f"""
        INSERT INTO ripstop_steps ({", ".join(types)}, created_at, started_at, due_at, expires_at)
        SELECT new.{", new.".join(types)}, now, CASE WHEN new.status = 'running' THEN now END, now + due_in,
               CASE WHEN new.status = 'held' THEN now + due_in END
        FROM found JOIN {record_set("steps", "new", {"n": "int", "due_in": "float8", **types})} ON new.n = found.n"""


def first_state(command: Command) -> StepStatus | Wait:
    if command.kind in MARKERS:
        return StepStatus.SUCCEEDED
    if command.business_key is not None:
        return Wait.KEY
    if command.request:
        return StepStatus.HELD
    if command.seat_lane is not None:
        return Wait.SEAT
    if command.kind == Kind.BUDGET:
        return Wait(command.name)
    return _WAITS.get(command.kind) or (StepStatus.READY if command.handler else Wait.TIME)


def needs_only_its_row(command: Command) -> bool:
    """Whether nothing else is read or written when it is stored."""
    if command.standby is not None or command.kind == Kind.NOTE:
        return False
    return first_state(command) in (StepStatus.READY, StepStatus.SUCCEEDED, Wait.TIME)


def can_be_handed_over(command: Command) -> bool:
    return needs_only_its_row(command) and command.handler is not None and command.rate_lane is None


def of(tx: Transaction, at: Position, commands: list[Command], hand_over: HandOver | None) -> list[NewStep]:
    return [_new_step(tx, at, command, at.issued + n, hand_over) for n, command in enumerate(commands, start=1)]


def _new_step(tx: Transaction, at: Position, command: Command, position: int, hand_over: HandOver | None) -> NewStep:
    step, identity = _NewRow(), steps.identity(at.seed, command.key)
    step.run_id, step.key, step.position, step.cause = at.id, command.key, position, command.cause
    step.kind, step.name, step.handler = command.kind.value, command.name, command.handler
    step.queue = command.queue or at.queue
    step.workflow = at.workflow if command.handler and not command.queue else None
    step.input, step.digest, step.idempotency_key = command.input, command.digest, identity[:32]
    step.policy = steps.policy_text(command.policy) if command.policy else None
    step.business_key, step.seat_lane, step.rate_lane = command.business_key, command.seat_lane, command.rate_lane
    step.shielded, step.request, step.attempt = command.shielded, command.wants, 0
    if request := command.request:
        step.request, step.role = codec.dumps(asdict(request)), request.role
        step.approval_id = steps.approval_id(at.seed, command.key)
    if command.standby and command.business_key is not None:
        step.standby = codec.dumps(asdict(command.standby))

    state, due_in = first_state(command), None
    if state == StepStatus.READY and hand_over and hand_over.key == command.key:
        state, step.attempt, step.holder, due_in = StepStatus.RUNNING, 1, hand_over.holder, tx.settings.lease
    elif state == StepStatus.READY:
        due_in = tx.grace
    elif state == StepStatus.HELD and request:
        due_in = request.expires
    elif state in (Wait.TIME, Wait.SIGNAL):
        due_in = command.delay
    elif state == Wait.CHILD:
        step.child_id = f"{command.name:.100}-{identity[32:52]}"
    step.status, step.waits_for = (StepStatus.WAITING, state) if isinstance(state, Wait) else (state, None)
    return NewStep(step, due_in, command)
