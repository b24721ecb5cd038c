"""Credentials written into a script: finding them wherever they stand, and keeping them out of what is shown."""

import re
from collections.abc import Collection, Iterator

from ripstop.loom.problems import Problem
from ripstop.loom.script import Script

_KEY = re.compile(
    r"(?<![\w-])(?:(?:sk-|[sr]k_live_|gh[pousr]_|github_pat_|glpat-|xox[abprs]-|AIza|whsec_|hf_)"
    r"(?=[\w-]{0,100}\d)[\w-]{16,}|AKIA[0-9A-Z]{16})"
    r"|(?<=hooks\.slack\.com/services/)[\w/]{20,}|(?<=discord\.com/api/webhooks/)[\w/-]{20,}",
    re.ASCII,
)
# Wider than what is reported: in a script that does not parse, only a setting's name says that it is secret.
_SECRET_SETTING = re.compile(
    r"""(?:key|token|secret|passw(?:or)?d|\bpass|auth|auth_value|authorization|cookie|credentials?)["']?\s{0,20}(?:[:=]|(?<=\s)(?="))"""
    r"""\s{0,20}(?!(?:env|secret)\.)(?:"((?:[^"\\\n]|\\.)*+)|([^\s,)}\]"]++))"""
    r"""|\burl\s{0,20}:\s{0,20}["']?\w{1,20}://[^/\s"@]{1,200}/([^"\s]*+)"""
    r"""|://[^/\s:@"]{0,200}:([^/\s"]{1,500})@""",
    re.IGNORECASE,
)
_VALUE = re.compile(r'(?:"?[\w.-]{1,100}"?\s{0,20}:\s{0,20}(?="))?("(?:[^"\\]|\\.)*+|\S++)', re.DOTALL)
_NOT_A_BREAK = re.compile(r"[^\n]")


def find(script: Script, reported: Collection[Problem]) -> Iterator[Problem]:
    """Text with the look of a well-known provider's key, in prompts and comments too."""
    taken = {(problem.file, problem.line) for problem in reported if problem.code == "secret"}
    message = "This looks like a credential. Revoke it, and give the new one to its tool as `env.NAME`."
    for file, text in script.sources.items():
        for number, line in enumerate(text.split("\n"), 1):
            if (found := _KEY.search(line)) and (file, number) not in taken:
                yield Problem(file, number, found.start() + 1, "warning", "secret", message)


def without_keys(text: str) -> str:
    return _KEY.sub("***", text)


def lines_to_show(text: str, problems: Collection[Problem]) -> list[str]:
    """The lines of a file that has these problems, with stars in place of whatever may be secret."""
    starts = [0, *(found.end() for found in re.finditer("\n", text))]
    spans = [found.span() for found in _KEY.finditer(text)]
    spans += [found.span(found.lastindex or 0) for found in _SECRET_SETTING.finditer(text)]
    for problem in problems:
        if problem.code == "secret" and (value := _VALUE.match(text, starts[problem.line - 1] + problem.column - 1)):
            spans.append((value.start(1) + value[1].startswith('"'), value.end(1)))
    shown = list(text)
    for start, end in spans:
        shown[start:end] = _NOT_A_BREAK.sub("*", text[start:end])
    return "".join(shown).split("\n")
