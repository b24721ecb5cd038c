"""The checker's problems, each in the file that has it."""

from lsprotocol import types
from pygls.workspace import Workspace

from ripstop.loom.checking.whole import all_problems
from ripstop.loom.lsp.projects import open_projects
from ripstop.loom.problems import Problem

_MOST_IN_A_FILE = 500


def diagnose(workspace: Workspace) -> dict[str, list[types.Diagnostic]]:
    """By URI. Every file of every open script has an entry, if only an empty one."""
    found: dict[str, list[types.Diagnostic]] = {}
    for project in open_projects(workspace):
        for path in project.files:
            found.setdefault(project.uri(path), [])
        for problem in sorted(all_problems(project.script), key=lambda problem: problem.severity):
            document = project.document(problem.file)
            if len(listed := found.setdefault(document.uri, [])) < _MOST_IN_A_FILE:
                diagnostic = types.Diagnostic(
                    document.word_span(problem), problem.message, _severity(problem), problem.code, source="ripstop"
                )
                if diagnostic not in listed:  # two scripts may import one file
                    listed.append(diagnostic)
    return found


def _severity(problem: Problem) -> types.DiagnosticSeverity:
    if problem.severity == "error":
        return types.DiagnosticSeverity.Error
    # Python files are never loaded here, so every task is unknown.
    return types.DiagnosticSeverity.Hint if problem.code == "unknown-task" else types.DiagnosticSeverity.Warning
