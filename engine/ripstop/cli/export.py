"""The export command."""

import csv
import io
import json
import re
import sys
from collections.abc import Iterable
from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any, TextIO

import typer

from ripstop.base import private_files
from ripstop.base.escaping import visible, without_formulas
from ripstop.cli.options import OnlyTenant, Statuses, listed
from ripstop.cli.text import literal
from ripstop.errors import RipstopError

_LONGEST_CELL = 32_767  # Excel's limit, in UTF-16 code units
_KEPT = 32_000
_NUMBER = re.compile(r"-[0-9]+(\.[0-9]+)?([eE][-+]?[0-9]+)?")


class Format(StrEnum):
    JSONL = "jsonl"
    CSV = "csv"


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


def cell(value: Any) -> str:
    """A JSON value as a CSV cell that a spreadsheet displays and never runs as a formula."""
    if value is None:
        return ""
    whole = value if isinstance(value, str) else literal(value)
    text = visible(whole[: _LONGEST_CELL + 1], keep="\n")
    if len(text) > _KEPT or not _NUMBER.fullmatch(text):
        text = without_formulas(text)
    if len(units := text.encode("utf-16-le")) <= 2 * _LONGEST_CELL:
        return text
    kept = units[: 2 * _KEPT].decode("utf-16-le", errors="ignore")
    return f"{kept}... [cut from {len(whole):,} characters, whole in --format jsonl]"
