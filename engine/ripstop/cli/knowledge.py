"""The commands for knowledge, and the indexing with which a worker starts."""

import os
import sys
from collections.abc import Sequence
from typing import TYPE_CHECKING, Annotated

import typer

from ripstop.cli.options import AsJson, is_alone
from ripstop.cli.output import aligned, complain, console, print_json, print_lines, reserve_stdout, say, tell
from ripstop.errors import RipstopError, UsageError, suggestion

if TYPE_CHECKING:
    from ripstop.app import App
    from ripstop.client import Indexed
    from ripstop.knowledge.knowledge import Knowledge

commands = typer.Typer(help="Index, search, list and remove agents' knowledge.")

Sources = Annotated[
    list[str],
    typer.Argument(metavar="SOURCE", help="A .loom file, a .py file or module with an App, or a folder of documents."),
]
Name = Annotated[str | None, typer.Option("--name", metavar="NAME", help="Only the knowledge of this name.")]

_MOST_NAMED = 5


@commands.callback(invoke_without_command=True)
def _alone(context: typer.Context, as_json: AsJson = False) -> None:
    if is_alone(context):
        list_all(as_json)


@commands.command()
def index(sources: Sources, name: Name = None, as_json: AsJson = False) -> None:
    """Index the documents that have changed."""
    json_stream = reserve_stdout() if as_json else None
    app, declared = _declared(sources, name)
    results = []
    for knowledge in declared:
        results.append(indexed := _index(app, knowledge))
        if indexed.ignored:
            more = f" and {len(indexed.ignored) - _MOST_NAMED:,} more" if indexed.ignored[_MOST_NAMED:] else ""
            tell(f"{indexed.name}: not of a kind that is read: {', '.join(indexed.ignored[:_MOST_NAMED])}{more}")
        if indexed.present and not json_stream:
            say(_summary(indexed))
    if json_stream:
        print_json([each.as_json() for each in results], json_stream)


@commands.command()
def search(
    sources: Sources,
    query: Annotated[str, typer.Argument(metavar="QUERY", help="What to look for.")],
    name: Name = None,
    top_k: Annotated[int | None, typer.Option("--top-k", metavar="N", help="How many passages.")] = None,
    retrieval: Annotated[str | None, typer.Option(metavar="KIND", help="simple or ensemble.")] = None,
    as_json: AsJson = False,
) -> None:
    """Print the passages that an agent would be given. What has changed is indexed first."""
    json_stream = reserve_stdout() if as_json else None
    if not query.strip():
        raise UsageError("The query is empty. Say what to look for.")
    app, declared = _declared(sources, name)
    if len(declared) > 1:
        raise UsageError(f"Choose one with --name: {', '.join(each.name for each in declared)}.")
    knowledge = declared[0].replace(top_k=top_k, retrieval=retrieval)  # type: ignore[arg-type]
    _index(app, knowledge)
    passages = app.client().knowledge.search(knowledge, query)
    if json_stream:
        print_json([each.as_json() for each in passages], json_stream)
        return
    for passage in passages:
        say(f"{', '.join(filter(None, (passage.source, passage.place)))} (similarity {passage.similarity:.2f})")
        print_lines(f"  {line}" for line in passage.text.splitlines())
    if not passages:
        say("No passages.")


@commands.command("list")
def list_all(as_json: AsJson = False) -> None:
    """List the journal's indexes."""
    from ripstop.cli.text import local_time
    from ripstop.client import Client

    found = Client().knowledge.list()
    if as_json:
        print_json([each.as_json() for each in found])
    elif not found:
        say("No indexes.")
    else:
        rows = [
            (
                *(each.id, each.name, each.embedding, f"{each.chunk_size}/{each.overlap}"),
                *(f"{each.documents:,}", f"{each.chunks:,}"),
                *(local_time(each.indexed_at) if each.indexed_at else "unfinished", local_time(each.used_at)),
                each.path or "",
            )
            for each in found
        ]
        header = ("ID", "NAME", "EMBEDDING", "CHUNKING", "DOCUMENTS", "CHUNKS", "INDEXED", "USED", "FROM")
        print_lines(aligned([header, *rows]))


@commands.command()
def remove(name: Annotated[str, typer.Argument(metavar="NAME", help="A name, or one index's id.")]) -> None:
    """Remove every index of a name, or one by its id. The files stay."""
    from ripstop.client import Client

    for each in Client().knowledge.remove(name):
        say(f"Index {each.id} of {each.name} is removed.")


def index_at_start(app: "App") -> None:
    """Index now, so that the first search need not. A failure stops no other work, and that search will try again."""
    from ripstop.knowledge.knowledge import registered

    for knowledge in registered(app.registry).values():
        try:
            if (indexed := _index(app, knowledge)).indexed or indexed.removed:
                tell(_summary(indexed))
        except RipstopError as error:
            complain(f"{knowledge.name} is not indexed. {error}")


def _declared(sources: Sequence[str], name: str | None) -> tuple["App", list["Knowledge"]]:
    from ripstop.cli.sources import load
    from ripstop.knowledge.documents import SUFFIXES
    from ripstop.knowledge.knowledge import Knowledge, registered

    def is_documents(source: str) -> bool:
        if os.path.isdir(source):
            return not os.path.exists(os.path.join(source, "__init__.py"))
        return os.path.splitext(source)[1].lower() in SUFFIXES or (
            "/" in source and "." not in os.path.basename(source)
        )

    app = load([source for source in sources if not is_documents(source)])
    app.use(*(Knowledge(source, name=name) for source in sources if is_documents(source)))
    if not (declared := registered(app.registry)):
        raise UsageError(f"There is no knowledge in {', '.join(sources)}. Give an agent knowledge=, or name a folder.")
    if name is not None and name not in declared:
        raise UsageError(f"There is no knowledge {name!r:.80}. {suggestion(name, declared)}")
    return app, [each for each in declared.values() if name in (None, each.name)]


def _index(app: "App", knowledge: "Knowledge") -> "Indexed":
    from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeRemainingColumn

    from ripstop.knowledge.folder import warnings_of

    columns = TextColumn(f"Indexing {knowledge.name}"), BarColumn(), MofNCompleteColumn(), TimeRemainingColumn()
    hidden = not sys.stderr.isatty()
    with Progress(*columns, console=console(stderr=True), transient=True, disable=hidden, redirect_stdout=False) as bar:
        task = bar.add_task("", total=None)
        indexed = app.client().knowledge.index(
            knowledge, progress=lambda done, total: bar.update(task, completed=done, total=total)
        )
    for line in warnings_of(indexed, knowledge.path):
        tell(line)
    return indexed


def _summary(indexed: "Indexed") -> str:
    counts = f"{indexed.indexed:,} indexed, {indexed.unchanged:,} unchanged, {indexed.removed:,} removed"
    return f"{indexed.name}: {counts}, {len(indexed.skipped):,} skipped."
