"""Reads tracemalloc, which counts every thread of the process."""

import tracemalloc


def traced_bytes():
    """Leaves out Redis's buffers, which threads that earlier tests left behind may allocate at any time."""
    by_file = tracemalloc.take_snapshot().statistics("filename")
    return sum(each.size for each in by_file if "/redis/" not in each.traceback[0].filename)
