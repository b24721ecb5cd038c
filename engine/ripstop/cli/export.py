"""The export command."""

import csv
import io
import json
import sys
from collections.abc import Iterable
from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any, TextIO

import typer

from ripstop.base import private_files
from ripstop.cli.options import OnlyTenant, Statuses, listed
from ripstop.cli.spreadsheet import cell
from ripstop.errors import RipstopError

commands = typer.Typer()


class Format(StrEnum):
    JSONL = "jsonl"
    CSV = "csv"


@commands.command()
def export(
    runs: Annotated[
        list[str] | None, typer.Argument(metavar="[RUN]...", help="With their children. Default: all.")
    ] = None,
    format: Annotated[
        Format | None, typer.Option(case_sensitive=False, help="Default: csv if FILE ends in .csv, else jsonl.")
    ] = None,
    since: Annotated[
        str | None, typer.Option(metavar="WHEN", help="Only runs that were active since a date, a time or, say, 7d.")
    ] = None,
    status: Statuses = None,
    workflow: Annotated[str | None, typer.Option(metavar="NAME", help="Only of this workflow.")] = None,
    tenant: OnlyTenant = None,
    output: Annotated[Path | None, typer.Option("--output", "-o", metavar="FILE", help="Default: stdout.")] = None,
) -> None:
    """Write every attempt, decision, resolution and cost, as JSON Lines or CSV."""
    from ripstop.client import Client

    records = Client(tenant=tenant).export(runs or None, since=since, status=listed(status), workflow=workflow)
    as_csv = format == Format.CSV if format else output is not None and output.suffix.lower() == ".csv"
    write = _write_csv if as_csv else _write_json_lines
    if output is None or str(output) == "-":
        if isinstance(sys.stdout, io.TextIOWrapper):
            sys.stdout.reconfigure(encoding="utf-8", newline="")
        write(records, sys.stdout)
        return
    try:
        # Excel reads a file as UTF-8 only if it begins with a byte order mark.
        encoding = "utf-8-sig" if as_csv else "utf-8"
        with open(output, "w", encoding=encoding, newline="", opener=private_files.opener) as file:
            write(records, file)
    except OSError as error:
        raise RipstopError(f"Cannot write {output}: {error.strerror}. Choose another --output.") from None


def _write_json_lines(records: Iterable[dict[str, Any]], file: TextIO) -> None:
    for record in records:
        file.write(json.dumps(record) + "\n")


def _write_csv(records: Iterable[dict[str, Any]], file: TextIO) -> None:
    from ripstop.client.audit_trail import COLUMNS

    writer = csv.writer(file)
    writer.writerow(COLUMNS)
    writer.writerows([cell(record[column]) for column in COLUMNS] for record in records)
