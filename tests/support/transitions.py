"""The state machine of `ripstop.kernel.states` as triggers that watch a journal, and as the manual's diagrams."""

from collections import defaultdict

from ripstop.kernel.states import ENDED, NEW, RUN_TRANSITIONS, SETTLED, STEP_TRANSITIONS, Wait
from ripstop_migrations import upgrade as _upgrade

_MACHINES = {"steps": STEP_TRANSITIONS, "runs": RUN_TRANSITIONS}
# A step that has `waits_for` without the status `waiting`, or the other way round, is in no known state.
_STATES = {
    "steps": """CASE WHEN {0}.status = 'waiting' THEN coalesce({0}.waits_for, 'waiting')
                     ELSE {0}.status || coalesce(' for ' || {0}.waits_for, '') END""",
    "runs": "{0}.status",
}


def allowed():
    """Each as the triggers word it, such as `steps: ready -> running`."""
    return {
        f"{table}: {source} -> {target}"
        for table, transitions in _MACHINES.items()
        for each in transitions
        for source in each.sources
        for target in each.targets
        if source != target
    }


def triggers(is_sqlite, report, only_forbidden=True):
    """SQL statements. `report` is a statement that they run, with `{}` for the transition in words."""
    known = ", ".join(f"'{each}'" for each in sorted(allowed()))
    for table, state in _STATES.items():
        for event, old in (("INSERT", f"'{NEW}'"), ("UPDATE", state.format("old"))):
            new, name = state.format("new"), f"ripstop_check_{table}_{event.lower()}"
            words = f"('{table}: ' || {old} || ' -> ' || {new})"
            when = f"{old} <> {new}" + f" AND {words} NOT IN ({known})" * only_forbidden
            head, body = f"{name} AFTER {event} ON ripstop_{table} FOR EACH ROW", report.format(words)
            if is_sqlite:
                yield f"CREATE TRIGGER IF NOT EXISTS {head} WHEN {when} BEGIN {body}; END"
            else:
                yield f"""CREATE OR REPLACE FUNCTION {name}() RETURNS trigger LANGUAGE plpgsql
                          AS $$ BEGIN IF ({when}) THEN {body}; END IF; RETURN NULL; END $$"""
                yield f"CREATE OR REPLACE TRIGGER {head} EXECUTE FUNCTION {name}()"


def checked(upgrade=_upgrade):
    """Migrations after which the journal refuses any transition that the state machine lacks."""

    def upgrade_and_check(connection):
        upgrade(connection)
        is_sqlite = connection.dialect.name == "sqlite"
        # SQLite's RAISE takes only a constant, but the error about a bad JSON path quotes that path.
        refusal = (
            "SELECT json_extract('[]', 'forbidden ' || {})" if is_sqlite else "RAISE USING MESSAGE = 'forbidden ' || {}"
        )
        for sql in triggers(is_sqlite, refusal):
            connection.exec_driver_sql(sql)

    return upgrade_and_check


def diagram(table):
    """In Mermaid. All waits are one box, and so are all final states."""
    last = dict.fromkeys(SETTLED, "settled") if table == "steps" else dict.fromkeys(ENDED, "ended")
    boxes = {NEW: "[*]", **last, **dict.fromkeys(Wait, "waiting")}
    arrows = defaultdict(dict)
    for each in _MACHINES[table]:
        for source in sorted(each.sources):
            for target in sorted(each.targets):
                if (ends := (boxes.get(source, source), boxes.get(target, target)))[0] != ends[1]:
                    arrows[ends][each.event] = None
    lines = [f"    {source} --> {target}: {', '.join(events)}" for (source, target), events in sorted(arrows.items())]
    return "\n".join(["```mermaid", "stateDiagram-v2", *lines, "```"])


if __name__ == "__main__":
    print(diagram("steps"), diagram("runs"), sep="\n\n")
