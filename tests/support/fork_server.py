"""Imports the libraries once, then forks a process for each request on its standard input. See `forked.py`."""

import contextlib
import gc
import importlib
import io
import json
import os
import runpy
import signal
import socket
import sys
import tempfile
import time

# Only what reads neither the environment nor the terminal as it is imported.
LIBRARIES = """
    alembic.command alembic.config celery.app.amqp celery.apps.worker celery.worker.consumer fastapi httpx jinja2
    jsonschema kombu.transport.redis psycopg rich.console rich.table sqlalchemy.dialects.postgresql
    sqlalchemy.dialects.sqlite typer uvicorn
    ripstop.agents.agent ripstop.app ripstop.cli ripstop.client ripstop.runtime.worker ripstop.web.application
    ripstop_workers.consumer ripstop_workers.node
"""


def serve():
    """Returns only in a forked process, with its request. The server itself ends with the process that started it."""
    requests = socket.socket(fileno=0)
    signal.signal(signal.SIGCHLD, reap)
    while True:
        message, descriptors, _, _ = socket.recv_fds(requests, 1, 4)
        if not message:
            os._exit(0)
        if os.fork() == 0:
            requests.detach()
            return supervise(*descriptors)
        for descriptor in descriptors:
            os.close(descriptor)


def reap(*_):
    with contextlib.suppress(ChildProcessError):
        while os.waitpid(-1, os.WNOHANG)[0]:
            pass


def supervise(channel, *streams):
    """Fork again, and stay to report the exit status, which only a parent can learn."""
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    with socket.socket(fileno=channel) as test, test.makefile() as lines:
        request = json.loads(lines.readline())
        if pid := os.fork():
            for stream in streams:
                os.close(stream)
            try:
                test.sendall(b"%16d" % os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]))
            finally:
                os._exit(0)
        os.setsid()
        test.sendall(b"%16d" % os.getpid())
    for number, stream in enumerate(streams):
        os.dup2(stream, number)
        os.close(stream)
    return request


def become(arguments, env, cwd):
    """Do what `python ARGUMENTS` would do after its own start."""
    os.chdir(cwd)
    os.environ.clear()
    os.environ.update(env)
    time.tzset()
    tempfile.tempdir = None
    for number, name in enumerate(["stdin", "stdout", "stderr"]):
        direct = bool(number and env.get("PYTHONUNBUFFERED"))
        binary = os.fdopen(number, "wb" if number else "rb", 0 if direct else -1, closefd=False)
        by_line = number == 2 or os.isatty(number)
        stream = io.TextIOWrapper(binary, "utf-8", getattr(sys, name).errors, "\n", by_line, direct)
        setattr(sys, name, stream)
        setattr(sys, f"__{name}__", stream)
    option, target, *rest = arguments
    sys.argv = [option, *rest]
    sys.path.insert(0, cwd if option == "-m" else "")
    if option == "-m":
        runpy.run_module(target, run_name="__main__", alter_sys=True)
    else:
        exec(target, {"__name__": "__main__"})


if __name__ == "__main__":
    gc.disable()
    for library in LIBRARIES.split():
        importlib.import_module(library)
    if "--litellm" in sys.argv:
        importlib.import_module("ripstop.models.library").load_litellm()
    checked = runpy.run_path(os.path.join(os.path.dirname(__file__), "transitions.py"))["checked"]
    sys.modules["ripstop_migrations"].upgrade = checked()
    gc.freeze()
    gc.enable()
    become(**serve())
