"""Arguments and options that several commands take."""

from typing import Annotated

import typer

Sources = Annotated[list[str], typer.Argument(metavar="SOURCE", help="A .py file or a module that has an App.")]
RunId = Annotated[str, typer.Argument(metavar="RUN", help="A run's id, from `ripstop runs`.")]
AsJson = Annotated[bool, typer.Option("--json", help="Print only JSON on standard output.")]
By = Annotated[str | None, typer.Option("--by", metavar="NAME", help="Who is acting. Default: the system user.")]
Comment = Annotated[str | None, typer.Option("--comment", metavar="TEXT", help="Kept in the journal.")]
Host = Annotated[str, typer.Option("--host", metavar="ADDRESS", help="The address to listen on.")]
Port = Annotated[int, typer.Option("--port", metavar="PORT", min=0, max=65535, help="0 picks a free one.")]
