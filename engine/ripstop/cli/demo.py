"""`ripstop demo`."""

from typing import Annotated

import typer


def demo(
    model: Annotated[
        str | None,
        typer.Option(metavar="MODEL", help="A real model, such as openai/gpt-5, in place of the scripted one."),
    ] = None,
) -> None:
    """Watch a refund agent pause for approval, survive SIGKILL and pay once. Needs no key and no service."""
    from ripstop_workflows.demo.story import tell

    tell(model)
