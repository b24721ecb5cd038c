"""The LALR table that lark makes from `grammar.lark`. It is stored, as making it takes longer than most checks.

After a change to the grammar, run `python -m ripstop.loom.syntax.table`.
"""

import json
from functools import cache
from pathlib import Path
from typing import Any, TypedDict

_FILE = Path(__file__).with_name("table.json")


class Table(TypedDict):
    """`states` map each symbol to the state it leads to, or to `~n` to reduce by rule n. Parsing starts in state 0.

    A rule is its name, its length, the builder's method (None for a list that is spliced into its parent),
    and whether a single part stands for the whole.
    """

    terminals: dict[str, str]  # of each keyword and mark
    rules: list[tuple[str, int, str | None, bool]]
    states: list[dict[str, int]]


@cache
def load() -> Table:
    stored = json.loads(_FILE.read_text("utf-8"))
    states = [{symbol: action for action, symbols in state for symbol in symbols.split()} for state in stored["states"]]
    return Table(terminals=stored["terminals"], rules=stored["rules"], states=states)


def generate() -> str:
    """The text of the stored file. States are numbered as they are reached, since lark's numbers vary."""
    from lark import Lark
    from lark.parsers.lalr_analysis import Shift

    lark = Lark(_FILE.with_name("grammar.lark").read_text("utf-8"), parser="lalr", keep_all_tokens=True)
    made: Any = lark.parse_interactive("").parser_state.parse_conf
    order, states = [made.start_state], []
    rules: list[Any] = []
    for state in order:
        symbols: dict[int, list[str]] = {}
        for symbol, (action, target) in sorted(made.states[state].items()):
            known = order if action is Shift else rules
            if target not in known:
                known.append(target)
            symbols.setdefault(known.index(target) if action is Shift else ~known.index(target), []).append(symbol)
        states.append([(action, " ".join(names)) for action, names in symbols.items()])
    terminals = dict(sorted((terminal.pattern.value, terminal.name) for terminal in lark.terminals))
    stored = {"terminals": terminals, "rules": [_describe(rule) for rule in rules], "states": states}
    return json.dumps(stored, separators=(",", ":")) + "\n"


def _describe(rule: Any) -> tuple[str, int, str | None, bool]:
    name = rule.origin.name
    method = None if name.startswith("_") else rule.alias or name
    return name, len(rule.expansion), method, rule.options.expand1 and not rule.alias


if __name__ == "__main__":
    _FILE.write_text(generate(), "utf-8")
