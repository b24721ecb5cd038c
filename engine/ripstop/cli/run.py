"""The run command."""

from typing import Annotated

import typer

from ripstop.cli.knowledge import index_at_start
from ripstop.cli.logs import log_to_stderr
from ripstop.cli.options import (
    AsJson,
    By,
    Deadline,
    Delay,
    ForUser,
    Inputs,
    Labels,
    MaxTokens,
    Model,
    Priority,
    Prompts,
    Queue,
    Sources,
    Tenant,
)
from ripstop.cli.output import reserve_stdout


def run(
    sources: Sources,
    workflow: Annotated[
        str | None, typer.Option(metavar="NAME", help="A workflow or agent. Default: the only one, or main.")
    ] = None,
    input: Inputs = None,
    id: Annotated[
        str | None, typer.Option("--id", metavar="ID", help="The run's id. If it exists, go on with that run.")
    ] = None,
    model: Model = None,
    max_tokens: MaxTokens = None,
    prompts: Prompts = None,
    queue: Queue = None,
    priority: Priority = None,
    delay: Delay = None,
    deadline: Deadline = None,
    label: Labels = None,
    tenant: Tenant = None,
    user: ForUser = None,
    by: By = None,
    as_json: AsJson = False,
) -> None:
    """Start a run, or go on with one, and follow it.

    The work is done in this process. On a terminal it asks for approvals and answers; without one it exits with 4.
    """
    from ripstop.cli import follow, run_arguments, values
    from ripstop.cli.sources import load

    json_stream = reserve_stdout() if as_json else None
    texts = values.pairs(input or (), "--input")
    options = values.start_options(id, queue, priority, delay, deadline, label, user, by)
    app = load(sources, prompts)
    log_to_stderr("ripstop.workflow", brief=True)
    if not model:  # --model makes a script embed with the default model instead of its own
        index_at_start(app)
    changes = run_arguments.Changes((model or "").strip() or None, max_tokens, prompts or None)
    handle, old_notes = run_arguments.start_or_find(app, workflow, texts, options, changes, tenant)
    raise typer.Exit(
        follow.follow_to_end(app, handle, sources, by, json_stream, old_notes=old_notes, prompts_folder=prompts)
    )
