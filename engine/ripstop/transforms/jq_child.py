"""A script that answers jq requests, one JSON line each, under limits. It imports nothing of ripstop's."""

import json
import os
import resource
import signal
import sys
from collections.abc import Iterable
from contextlib import suppress
from functools import lru_cache
from importlib import import_module

_LARGEST_OUTPUT = 16 * 2**20


def _confine(memory_mib: int) -> None:
    os.environ.clear()
    # The default action ends the process even inside jq's C code, and even if the parent has died.
    signal.signal(signal.SIGPROF, signal.SIG_DFL)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGPROF])
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    resource.setrlimit(resource.RLIMIT_NOFILE, (0, 0))
    with suppress(ValueError):  # macOS has no such limit, and a lower one may be in force
        resource.setrlimit(resource.RLIMIT_AS, (memory_mib * 2**20,) * 2)


def _joined(outputs: Iterable[str]) -> str:
    kept, size = [], 0
    for output in outputs:
        if (size := size + len(output) + 1) > _LARGEST_OUTPUT:
            raise ValueError(f"it was stopped at {_LARGEST_OUTPUT // 2**20} MiB of output. Make it select less.")
        kept.append(output)
    return ",".join(kept)


def _serve(packages: str, memory_mib: str) -> None:
    sys.path.append(packages)
    compiled = lru_cache(256)(import_module("jq").compile)
    _confine(int(memory_mib))
    for line in sys.stdin.buffer:
        program, text, seconds = json.loads(line)
        signal.setitimer(signal.ITIMER_PROF, seconds)
        try:
            ready = compiled(program)
            reply = [True, "" if text is None else _joined(ready.input_text(text))]
        except ValueError as error:
            reply = [False, str(error)[:2000]]
        signal.setitimer(signal.ITIMER_PROF, 0)
        print(json.dumps(reply), flush=True)


if __name__ == "__main__":
    try:
        _serve(*sys.argv[1:])
    except MemoryError:
        os.abort()  # as jq itself does
