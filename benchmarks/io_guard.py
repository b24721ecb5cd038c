"""What the guard against I/O in workflows costs all other code in a worker's process.

Run `python -m benchmarks.io_guard`. An audit hook cannot be removed, so each round is a new process.
"""

import copy
import json
import os
import socket
import subprocess
import sys
import time
import timeit

from ripstop.runtime import io_guard

ROUNDS = 7
ORDER = {"id": "81", "lines": [{"sku": f"A{number}", "count": number} for number in range(20)]}


def measure() -> dict[str, float]:
    """Microseconds of processor time for each call."""
    near, far = socket.socketpair()
    calls = {
        "id(), the cheapest audited call": lambda: id(ORDER),
        "Open and close a file": lambda: open(os.devnull, "rb").close(),
        "Send and receive on a socket": lambda: (near.sendall(b"x"), far.recv(1)),
        "deepcopy of 21 dicts": lambda: copy.deepcopy(ORDER),
        "json.dumps of them, which is not audited": lambda: json.dumps(ORDER),
    }
    return {
        name: min(timeit.repeat(call, timer=time.process_time, number=1000, repeat=10)) * 1000
        for name, call in calls.items()
    }


def main() -> None:
    rounds: dict[str, list[dict[str, float]]] = {"without": [], "with": []}
    for _ in range(ROUNDS):
        for mode, found in rounds.items():
            found.append(json.loads(subprocess.check_output([sys.executable, "-m", "benchmarks.io_guard", mode])))
    for name in rounds["with"][0]:
        before, after = (min(each[name] for each in found) for found in rounds.values())
        print(f"| {name} | {before:.2f} µs | {after:.2f} µs |")


if __name__ == "__main__":
    if not sys.argv[1:]:
        main()
        sys.exit()
    if sys.argv[1] == "with":
        io_guard.install()
    print(json.dumps(measure()))
