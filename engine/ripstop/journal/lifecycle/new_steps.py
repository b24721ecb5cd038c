"""A workflow's commands as new rows of steps, each in its first state."""

import itertools
from collections.abc import Callable
from dataclasses import asdict, dataclass
from functools import cache
from typing import Any, NamedTuple

from ripstop.journal.db.dialect import Clause, record_set
from ripstop.journal.db.transactions import HOLD, Transaction
from ripstop.journal.lifecycle import business_keys, steps
from ripstop.journal.records import Position
from ripstop.journal.tables import StepRow
from ripstop.kernel import codec
from ripstop.kernel.records import DRAW, GRANT, MARKERS, SPEND, Command, Kind
from ripstop.kernel.states import StepStatus, Wait

_DEFAULTS = {name: {"integer": 0, "boolean": False}.get(type) for name, type in steps.TYPES.items()} | {"seq": None}
# The defaults are the class's, so a new row's own attributes are just the columns to insert.
_NewRow: Callable[[], StepRow] = type("_NewRow", (), _DEFAULTS)
_WAITS = {Kind.CHILD: Wait.CHILD, Kind.RELEASE: Wait.RELEASE, Kind.RECEIVE: Wait.SIGNAL}
# Other tables of the statement have columns of these names, which encryption treats otherwise.
_FIELD_OF = {"key": "step", "name": "step_name"}
# A batch makes a step as if it had its seat. These columns are otherwise if the lane turns out to have no room.
_WITHOUT_SEAT = {"status": "'waiting'", "waits_for": "'seat'", "attempt": "0"}
_WITHOUT_SEAT |= dict.fromkeys(("holder", "started_at", "due_at"), "NULL")


@dataclass(frozen=True, slots=True)
class HandOver:
    """The step that the advancing worker will run itself. It is stored already claimed, where that can be."""

    key: str
    holder: str


class NewStep(NamedTuple):
    row: StepRow
    due_in: float | None  # seconds from when it is stored
    command: Command
    place: int | None  # among the steps of its advance that are made as if they had seats, from 1

    def parameters(self, n: int) -> dict[str, Any]:
        """As `insert` reads it, for the run that is number `n` in the statement."""
        columns = vars(self.row) | {"n": n, "due_in": self.due_in, "place": self.place}
        columns["step"], columns["step_name"] = columns.pop("key"), columns.pop("name")
        return {name: value for name, value in columns.items() if value is not None}


@cache
def insert(fields: frozenset[str]) -> Clause:
    """Its `found` has each run's row, `n` and `now`, and its `room` if steps have places."""
    field_of = {name: field for name in steps.TYPES if (field := _FIELD_OF.get(name, name)) in fields}
    values = {name: f"new.{field}" for name, field in field_of.items()}
    values |= {"run_tenant": "found.tenant", "run_priority": "found.priority"}
    values |= {"created_at": "now", "started_at": "CASE WHEN new.status = 'running' THEN now END"}
    values |= {"due_at": "now + due_in", "expires_at": "CASE WHEN new.status = 'held' THEN now + due_in END"}
    if "unsure" in fields:  # only a step that takes up another has it
        values["unsure"] = "coalesce(new.unsure, FALSE)"
    if "place" in fields:
        for name, otherwise in _WITHOUT_SEAT.items():
            values[name] = f"CASE WHEN place > room THEN {otherwise} ELSE {values.get(name, 'NULL')} END"
        values["seated"] = "coalesce(place <= room, FALSE)"
    types = {"n": "int", "due_in": "float8", "place": "int"} | {it: steps.TYPES[name] for name, it in field_of.items()}
    sql = f"""INSERT INTO ripstop_steps ({", ".join(values)}) SELECT {", ".join(values.values())}
              FROM found JOIN {record_set("steps", "new", types)} ON new.n = found.n"""
    return Clause(writes=(sql,))


def first_state(command: Command, in_batch: bool) -> StepStatus | Wait:
    """A batch's statement takes the step's key and seat itself. A transaction does so afterwards."""
    if command.kind in MARKERS:
        return StepStatus.SUCCEEDED
    if command.business_key is not None and not in_batch:
        return Wait.KEY
    if command.request:
        return StepStatus.HELD
    if command.seat_lane is not None and not in_batch:
        return Wait.SEAT
    if command.kind == Kind.BUDGET:
        return Wait(command.name)
    return _WAITS.get(command.kind) or (StepStatus.READY if command.handler else Wait.TIME)


def fits_a_batch(command: Command, of_child: bool) -> bool:
    """Whether the statement that stores it can do all that it needs."""
    if command.kind == Kind.NOTE:  # some are addressed to another run
        return command.name != GRANT and not (of_child and command.name in (DRAW, SPEND))
    if command.business_key is not None and business_keys.may_have_former_spelling(command.input):
        return False
    return first_state(command, in_batch=True) in (StepStatus.READY, StepStatus.SUCCEEDED, Wait.TIME, Wait.CHILD)


def can_be_handed_over(command: Command) -> bool:
    return first_state(command, in_batch=True) == StepStatus.READY


def of(tx: Transaction, at: Position, commands: list[Command], hand_over: HandOver | None) -> list[NewStep]:
    new, places = [], itertools.count(1)
    for position, command in enumerate(commands, start=at.issued + 1):
        step, due_in = _new_step(tx, at, command, position, hand_over)
        if seated := tx.is_batch and command.seat_lane is not None:
            step.seated = True
        new.append(NewStep(step, due_in, command, next(places) if seated else None))
    return new


def _new_step(
    tx: Transaction, at: Position, command: Command, position: int, hand_over: HandOver | None
) -> tuple[StepRow, float | None]:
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
        step.request, step.approval_id = codec.dumps(asdict(request)), steps.approval_id(at.seed, command.key)
    if rule := request or command.standby:
        step.role = rule.role
    if request or command.kind == Kind.TOOL:  # what a person may come to decide or resolve
        step.for_user = command.user

    state, due_in = first_state(command, tx.is_batch), None
    if command.standby and (state == Wait.KEY or command.standby.role != step.role):
        step.standby = codec.dumps(asdict(command.standby))
    if state == StepStatus.READY and hand_over and hand_over.key == command.key and command.rate_lane is None:
        state, step.attempt, step.holder, due_in = StepStatus.RUNNING, 1, hand_over.holder, tx.settings.lease
    elif state == StepStatus.READY:
        due_in = HOLD if hand_over and hand_over.key == command.key else tx.grace
    elif state == StepStatus.HELD and request:
        due_in = request.expires
    elif state in (Wait.TIME, Wait.SIGNAL):
        due_in = command.delay
    elif state == Wait.CHILD:
        step.child_id = f"{command.name:.100}-{identity[32:52]}"
    step.status, step.waits_for = (StepStatus.WAITING, state) if isinstance(state, Wait) else (state, None)
    return step, due_in
