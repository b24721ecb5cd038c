"""The eval command."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from ripstop.base import private_files
from ripstop.cli.logs import log_to_stderr
from ripstop.cli.options import AsJson, CapTokens, CapUsd, Prompts, Sources
from ripstop.cli.output import ExitCode, print_json, reserve_stdout, say, tell
from ripstop.errors import InvalidValue, UsageError

if TYPE_CHECKING:
    from ripstop.testing.evaluation.cap import Cap

commands = typer.Typer()

_GOLDEN = Path("eval", "golden")


@commands.command("eval")
def evaluate(
    sources: Sources,
    dataset: Annotated[Path | None, typer.Option(metavar="DIR", help="Default: eval/golden beside a source.")] = None,
    case: Annotated[list[str] | None, typer.Option(metavar="ID", help="Only this case; repeatable.")] = None,
    tag: Annotated[list[str] | None, typer.Option(metavar="NAME", help="Only cases with this tag; repeatable.")] = None,
    mock: Annotated[bool, typer.Option("--mock", help="Invent the replies. It needs no key.")] = False,
    model: Annotated[str | None, typer.Option("--model", metavar="MODEL", help="Run every agent on it.")] = None,
    judge: Annotated[str | None, typer.Option(metavar="MODEL", help="It judges `rubric` and `expect`.")] = None,
    max_tokens: CapTokens = None,
    max_usd: CapUsd = None,
    workflow: Annotated[str | None, typer.Option(metavar="NAME", help="The one that workflow.yaml is for.")] = None,
    prompts: Prompts = None,
    junit: Annotated[Path | None, typer.Option(metavar="FILE", help="Also write the results as JUnit XML.")] = None,
    as_json: AsJson = False,
) -> None:
    """Run golden cases, with no real effects.

    It exits with 1 if a case failed, and with 2 for a bad dataset or option.
    """
    from functools import partial

    from ripstop.cli.run_arguments import choose
    from ripstop.cli.sources import load
    from ripstop.testing.evaluation import reports
    from ripstop.testing.evaluation.checks import Status
    from ripstop.testing.evaluation.dataset import find_target, read_dataset
    from ripstop.testing.evaluation.evaluator import Evaluator

    json_stream = reserve_stdout() if as_json else None
    cap = cap_of(max_tokens, max_usd)
    app = load(sources, prompts)
    log_to_stderr(brief=True)
    targets = partial(find_target, app.registry, partial(choose, app.registry, workflow))
    chosen = read_dataset(dataset or _golden_folder(sources), targets).only(case or (), tag or ())
    model, judge = ((name or "").strip() or None for name in (model, judge))
    evaluator = Evaluator(app, chosen, cap, model=model, judge=judge, mock=mock)
    _write(junit, b"")  # so that a bad path shows before anything is spent, and no older report is left
    results, show = [], tell if as_json else say
    for result in evaluator.results():
        results.append(result)
        for line in reports.case_lines(result, mock):
            show(line)
    for line in reports.summary_lines(results, evaluator):
        show(line)
    if as_json:
        print_json(reports.as_json(results, evaluator), json_stream)
    _write(junit, reports.as_junit(results))
    raise typer.Exit(ExitCode.FAILED if any(each.status == Status.FAILED for each in results) else ExitCode.DONE)


def cap_of(max_tokens: int | None, max_usd: str | None) -> "Cap":
    from ripstop.base.typed.scalars import number
    from ripstop.kernel.budgets.budget import Budget
    from ripstop.testing.evaluation.cap import DEFAULT_TOKENS, Cap

    usd = None if max_usd is None else number(max_usd, "--max-usd")
    try:
        return Cap(Budget(tokens=max_tokens or (DEFAULT_TOKENS if max_usd is None else None), usd=usd))
    except InvalidValue:
        raise UsageError(f"--max-usd is {max_usd!r:.80}. Write dollars, such as 0.50.") from None


def _golden_folder(sources: Sequence[str]) -> Path:
    folders = [*(Path(source).parent / _GOLDEN for source in sources), _GOLDEN]
    return next((folder for folder in folders if folder.is_dir()), folders[0])


def _write(path: Path | None, report: bytes) -> None:
    if path is None:
        return
    try:
        private_files.write(path, report)
    except OSError as error:
        raise UsageError(f"Cannot write {path}: {error.strerror}. Give --junit another file.") from None
