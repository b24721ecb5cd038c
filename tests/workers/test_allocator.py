"""`ripstop worker` starts itself again with glibc's settings for many threads."""

import platform
import subprocess
import sys
from pathlib import Path

import pytest

pytestmark = pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="only glibc has these settings")

# A block in a thread's cache still counts as in use.
SOURCE = """
import ctypes, os

class Info(ctypes.Structure):
    _fields_ = [("before", ctypes.c_int * 7), ("in_use", ctypes.c_int), ("after", ctypes.c_int * 2)]

libc = ctypes.CDLL(None)
libc.mallinfo.restype, libc.malloc.restype, libc.free.argtypes = Info, ctypes.c_void_p, [ctypes.c_void_p]
blocks = [libc.malloc(1000) for _ in range(7)]
before = libc.mallinfo().in_use
for block in blocks:
    libc.free(block)
print(os.getpid(), before - libc.mallinfo().in_use < 3500, os.environ.get("GLIBC_TUNABLES"), flush=True)
os._exit(0)
"""
MODULE, SCRIPT = [sys.executable, "-m", "ripstop"], [Path(sys.executable).with_name("ripstop")]
CALLER = [sys.executable, "-c", "from ripstop.cli import main; main()"]


@pytest.mark.parametrize(
    ("command", "given", "cached"),
    [
        (MODULE, None, False),
        (SCRIPT, "glibc.malloc.perturb=0", False),
        (MODULE, "glibc.malloc.tcache_count=100", True),
        (CALLER, None, True),
    ],
    ids=["as a module", "beside other settings", "the user's choice wins", "a program that calls it runs once"],
)
def test_a_worker_caches_no_freed_blocks_and_keeps_its_id_and_environment(monkeypatch, command, given, cached):
    Path("shop.py").write_text(SOURCE)
    monkeypatch.delenv("GLIBC_TUNABLES", raising=False)
    if given:
        monkeypatch.setenv("GLIBC_TUNABLES", given)
    with subprocess.Popen([*command, "worker", "shop.py"], stdout=subprocess.PIPE, text=True) as worker:
        assert worker.communicate(timeout=60)[0] == f"{worker.pid} {cached} {given}\n"


MAPS_LARGE_BLOCKS = """
import ctypes, os

class Info(ctypes.Structure):
    _fields_ = [("before", ctypes.c_int * 4), ("mapped", ctypes.c_int), ("after", ctypes.c_int * 5)]

libc = ctypes.CDLL(None)
libc.mallinfo.restype = Info
bytearray(8 << 20)  # once this is freed, glibc by default takes smaller blocks from its heap
before, block = libc.mallinfo().mapped, bytearray(6 << 20)
print(libc.mallinfo().mapped - before >= len(block), flush=True)
os._exit(0)
"""


@pytest.mark.parametrize(("threshold", "mapped"), [(None, True), (str(16 << 20), False)])
def test_a_large_block_is_mapped_on_its_own_so_that_freeing_gives_it_back(monkeypatch, threshold, mapped):
    Path("shop.py").write_text(MAPS_LARGE_BLOCKS)
    monkeypatch.delenv("GLIBC_TUNABLES", raising=False)
    if threshold:
        monkeypatch.setenv("MALLOC_MMAP_THRESHOLD_", threshold)
    assert subprocess.check_output([*MODULE, "worker", "shop.py"], text=True, timeout=60) == f"{mapped}\n"
