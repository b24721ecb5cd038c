"""Writes benchmarks/results.json, docs/performance.png and the figures in docs/performance.md."""

import json
import platform
import re
from contextlib import suppress
from dataclasses import asdict
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path

import psutil

from benchmarks.speed import tables
from benchmarks.speed.bench import Bench
from benchmarks.speed.meters import query
from benchmarks.speed.results import HEADLINES, NAMES, Results, figure
from tests.support.services import Redis

BEGIN, END = "<!-- make bench: begin -->", "<!-- make bench: end -->"
_COLOURS = {"payment": "#d9541e", "bare": "#eeab8c"}
_PACKAGES = ("ripstop", "celery", "dbos", "langgraph", "langgraph-checkpoint-postgres")


def gather(bench: Bench, seconds: float) -> Results:
    processor = platform.machine()
    with suppress(OSError, IndexError):
        processor = re.findall(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())[0]
    with Redis() as redis, redis.client() as client:
        redis_version = dict(client.info())["redis_version"]
    parts = [
        f"{psutil.cpu_count()} cores ({processor})",
        f"{psutil.virtual_memory().total / 2**30:.0f} GB",
        platform.system(),
        f"Python {platform.python_version()}",
        f"PostgreSQL {query(bench.postgres.url, 'SHOW server_version')[0][0].split()[0]}",
        f"Redis {redis_version}",
    ]
    for package in _PACKAGES:
        with suppress(PackageNotFoundError):
            parts.append(f"{package} {version(package)}")
    return Results(", ".join(parts), seconds, bench.options, bench.samples)


def write(results: Results, root: Path) -> None:
    (root / "benchmarks/results.json").write_text(json.dumps(asdict(results), indent=1) + "\n", encoding="utf-8")
    _plot(results, root / "docs/performance.png")
    figures = f"![Each engine's median and spread on each workload](performance.png)\n\n{tables.render(results)}"
    page = root / "docs/performance.md"
    page.write_text(between_markers(page.read_text(encoding="utf-8"), figures), encoding="utf-8")


def between_markers(page: str, figures: str) -> str:
    before, _, rest = page.partition(BEGIN)
    _, end, after = rest.partition(END)
    if not end:
        raise ValueError(f"The page needs the lines {BEGIN} and {END}, in that order.")
    return f"{before}{BEGIN}\n\n{figures}\n\n{END}{after}"


def _plot(results: Results, path: Path) -> None:
    from matplotlib.figure import Figure

    sheet = Figure(figsize=(11, 8), layout="constrained")
    panels = sheet.subplot_mosaic([["throughput", "throughput"], ["chain", "link"], ["fan", "slow"]])
    for workload, (title, measure) in HEADLINES.items():
        axes = panels[workload]
        for peer in results.samples[workload]:
            values, median = results.values(workload, peer, measure), results.median(workload, peer, measure)
            spread = [[median - min(values)], [max(values) - median]]
            bar = axes.barh(NAMES[peer], median, xerr=spread, color=_COLOURS.get(peer, "#9aa5b1"))
            axes.bar_label(bar, [figure(median)], padding=4)
        axes.set_title(f"{title} ({'more' if measure == 'steps_per_second' else 'less'} is better)", fontsize=10)
        axes.invert_yaxis()
        axes.margins(x=0.15)
        axes.spines[["top", "right"]].set_visible(False)
    sheet.savefig(path, dpi=110)
