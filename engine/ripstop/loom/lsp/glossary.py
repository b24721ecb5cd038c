"""A sentence on each word that no script declares: keywords, built-in variables, and the options of a block."""

from ripstop.loom.declarations.options import Reader, Refused, Table, words
from ripstop.loom.declarations.tables import PROVIDER_KINDS, TABLES, TOOL_KINDS, settings_of
from ripstop.loom.lsp.cursors import Cursor
from ripstop.loom.running.schedules import OPTIONS as SCHEDULE_OPTIONS
from ripstop.loom.syntax.tree import Declaration
from ripstop.loom.syntax.values import Options

KEYWORDS = {
    "delegate": "Runs an agent and keeps its answer.",
    "broadcast": "Gives several agents one task at once, and lists their answers.",
    "handoff": "Runs an agent, then ends this workflow.",
    "run": "Calls an @app.step of the Python code.",
    "use": "Calls a tool with no model.",
    "call": "Runs another workflow, which can read this one's variables but not change them.",
    "human_prompt": "Waits for a person's answer.",
    "decide": "Settles a case of a decision.",
    "alt": "Runs its block if the condition holds, and the else block if not.",
    "loop": "Repeats until the condition holds. It is tested before every round, the first included.",
    "for": "Runs its block once for each item of a list.",
    "parallel": "Runs each statement, or each item, as a branch. All finish before a failure is raised.",
    "guardrail": "Stops the block before personal data passes through a step in it.",
    "set": "Gives a variable a value.",
    "return": "Ends the workflow with a result.",
    "halt": "Ends the whole run as halted. No handler sees it.",
    "sleep": "Waits on a durable timer.",
    "note": "Prints, and is kept in the journal.",
    "observe": "Records values under a label.",
    "expecting": "The shape of this answer, in place of the agent's output_schema.",
    "retry": "How many more attempts may follow the first.",
    "backoff": "The wait before the second attempt. It doubles for each later one.",
    "timeout": "Limits each attempt.",
    "budget": "Caps model use, in tokens, calls or dollars.",
    "approve": "A person sees the exact call first. A no runs on_declined.",
    "approval": "Who must approve the calls of a task or a tool. It can only tighten the step's own rule.",
    "max": "The most rounds or items.",
    "on_failure": "Runs when the attempts are used up, and the workflow goes on.",
    "on_declined": "Runs when a person says no.",
    "on_exhausted": "Runs when max or a budget cuts the loop off.",
    "on_too_many": "Runs in place of the loop when the list is longer than max.",
    "on_violation": "Runs when the guardrail stops its block.",
}
BUILT_IN_VARIABLES = {
    "_error": "Why the step failed, inside on_failure.",
    "_error_category": "The kind of failure, in a handler: budget, guard, timeout, declined or error.",
    "_error_unsure": "True, in a handler, if the task or tool that failed may have had its effect.",
    "_approved_by": "The list of those who approved the latest run or use in this branch.",
    "_index": "The position of the item, inside for each.",
    "_loopRound": "The round of the latest loop, from 1.",
    "_loopRounds": "The rounds done, after a loop is cut off.",
    "_loopExhaustedBy": "What cut the loop off: rounds or budget.",
    "_run": "After a sleep: resumes, and lastSuspension.reason.",
    "_budget": "The run's budget so far: spent, remaining, calls, cost and exhausted.",
}
# Every reader refuses this value, and its refusal says what it does take.
_NOTHING = Options((), file="", line=1, column=1)
_ONE_OF = "takes one of: "


def options_at(cursor: Cursor) -> dict[str, str]:
    """Each option of the block at the cursor, with what it takes. They come from the tables that the checker reads."""
    if cursor.within == "schedule":
        return dict.fromkeys(SCHEDULE_OPTIONS if len(cursor.brackets) == 1 else (), "")
    table = _table_at(cursor)
    rules = {name: _rule(reader) for name, reader in table.options.items()} if table else {}
    if cursor.within in ("tool", "provider") and len(cursor.brackets) == 1:
        rules["use"] = f"{_ONE_OF}{', '.join(TOOL_KINDS if cursor.within == 'tool' else PROVIDER_KINDS)}."
    return {name: rule for name, rule in rules.items() if rule is not None}


def choices(rule: str) -> list[str]:
    if rule.startswith(_ONE_OF):
        return rule.removeprefix(_ONE_OF).removesuffix(".").split(", ")
    return ["true", "false"] if "true or false" in rule else []


def _table_at(cursor: Cursor) -> Table | None:
    table: Reader | Table | None = TABLES.get(cursor.within)
    if cursor.within == "tool" and isinstance(tool := cursor.declaration, Declaration) and tool.kind == "tool":
        table = TOOL_KINDS.get(settings_of(tool).get("use", ""))
    for index in cursor.brackets[1:]:
        if cursor.trail[index] == "{" and isinstance(table, Table):
            table = table.options.get(cursor.key_before(index))
    return table if isinstance(table, Table) else None


def _rule(reader: Reader | Table) -> str | None:
    if not isinstance(reader, Table):
        try:
            reader(_NOTHING)
        except Refused as refusal:
            return None if refusal.code == "unsupported" else str(refusal)
    elif reader.without_braces:
        return f"takes {'names' if reader.without_braces is words else 'a number'}, or options in braces."
    return "takes options in braces."
