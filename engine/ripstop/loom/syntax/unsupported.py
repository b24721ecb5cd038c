"""Constructs of Loom that ripstop knows and does not run, by the place where each may stand."""

from dataclasses import dataclass

from ripstop.loom.syntax.lexer import Token, at
from ripstop.loom.syntax.tree import Unsupported
from ripstop.loom.syntax.values import Name

_ANYWHERE = {
    *("supervise", "intervention", "on_stopped", "policy", "evaluator", "check", "remote", "expose"),
    *("agent_channel", "attach", "grounding"),
}
_CHILD_RUNS = {"start", "wait", "cancel", "notify", "report"}

# By terminal of the grammar. The first that fits is taken.
CONSTRUCTS = {
    "OTHER_CLAUSE": {"on_stopped", "attach", "grounding", "supervise", "intervention", "policy", "check"},
    "OTHER_STATEMENT": {"checkpoint", "rewind", "extract", "intentclassify", *_CHILD_RUNS, *_ANYWHERE},
    "OTHER_DECLARATION": {"shared_prompt", "extractor", "intentclassifier", "context", *_ANYWHERE},
    "OTHER_SETTING": {"skills", "context", "voice", "shared_prompt", *_ANYWHERE},
    "OTHER_DECISION_CLAUSE": {"trust", *_ANYWHERE},
}
WORDS = set().union(*CONSTRUCTS.values())

_INSTEAD = {
    "extractor": "an agent with an `output_schema`",
    "extract": "`delegate` with `expecting`",
    "intentclassifier": "an agent whose `output_schema` has an enum",
    "intentclassify": "`delegate` with `expecting`",
    "checkpoint": "`loop until`",
    "rewind": "`loop until`",
    "trust": "a `ladder`",
    "shared_prompt": "a `persona`",
    "skills": "a prompt file",
    "start": "`call`",
}


@dataclass
class Skipped:
    """Stands in the parser for all the tokens of one such construct."""

    node: Unsupported | None = None


def refuse(tokens: list[Token]) -> Unsupported:
    """Reports the construct, and keeps the names in it, so that their uses are not reported too."""
    keyword = tokens[0]
    advice = f" Use {_INSTEAD[keyword.text]} instead." if keyword.text in _INSTEAD else ""
    keyword.source.report(keyword, f"ripstop does not support `{keyword.text}`.{advice}", "unsupported")
    names = {index: Name(token.text, **at(token)) for index, token in enumerate(tokens) if token.type == "NAME"}
    assigns = keyword.text in ("checkpoint", "rewind")
    binds = tuple(
        name
        for index, name in names.items()
        if index > 0
        and (tokens[index - 1].type == "->" or (assigns and [t.type for t in tokens[index + 1 : index + 2]] == ["="]))
    )
    return Unsupported(keyword.text, names.get(1), binds, **at(keyword))
