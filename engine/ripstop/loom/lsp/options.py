"""The options of the block at a cursor, from the tables that the checker reads."""

from ripstop.loom.declarations.options import Reader, Refused, Table
from ripstop.loom.declarations.tables import PROVIDER_KINDS, TABLES, TOOL_KINDS, settings_of
from ripstop.loom.lsp.cursors import Cursor
from ripstop.loom.running.schedules import OPTIONS as SCHEDULE_OPTIONS
from ripstop.loom.syntax.tree import Declaration
from ripstop.loom.syntax.values import Options

# No reader takes this, and each one's refusal says what it does take.
_NOTHING = Options((), file="", line=1, column=1)
_ONE_OF = "takes one of: "


def options_at(cursor: Cursor) -> dict[str, str]:
    """Each supported option, with the rest of a sentence on what it takes."""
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
        return "takes names, or options in braces."
    return "takes options in braces."
