"""LangGraph with the PostgreSQL checkpointer and sync durability.

The library has no queue, so runs are dealt to its workers over a socket, at almost no cost to it.
"""

import asyncio
import json
import os
import sys
import traceback
import uuid
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import replace
from multiprocessing.connection import Client, Listener
from typing import Any, ClassVar

from langgraph.checkpoint.postgres import PostgresSaver
from langgraph.checkpoint.postgres.aio import AsyncPostgresSaver
from psycopg.rows import dict_row
from psycopg_pool import AsyncConnectionPool, ConnectionPool

from benchmarks.speed.deployment import Deployment, Options
from benchmarks.speed.peers.langgraph_graphs import compile_graphs
from benchmarks.speed.work import Load, Stamps

_POOL: dict[str, Any] = {
    "min_size": 4,
    "max_size": 20,
    "kwargs": {"autocommit": True, "prepare_threshold": 0, "row_factory": dict_row},
}


class LangGraph(Deployment):
    """`mode` is sync or async."""

    defaults: ClassVar[Options] = {"mode": "async"}
    by_workload: ClassVar[Mapping[str, Options]] = {"agent": {"mode": "sync"}}

    def prepare(self) -> None:
        self.options = {**self.options, "folder": str(self.folder)}
        with PostgresSaver.from_conn_string(self.database_url) as saver:
            saver.setup()

    def connect(self, stack: ExitStack) -> None:
        self.lines = [stack.enter_context(Client(f"{self.folder}/{index}")) for index in range(self.worker_count)]

    def run(self, load: Load) -> list[Stamps]:
        for index, line in enumerate(self.lines):
            line.send(replace(load, runs=len(range(index, load.runs, len(self.lines)))))
        replies = [line.recv() for line in self.lines]
        for reply in replies:
            if isinstance(reply, Exception):
                raise reply
        return [stamps for reply in replies for stamps in reply]


async def serve(index: int, database_url: str, folder: str, mode: str, **_: Any) -> None:
    pool: Any
    if sync := mode == "sync":
        pool = ConnectionPool(database_url, open=True, **_POOL)
    else:
        await (pool := AsyncConnectionPool(database_url, open=False, **_POOL)).open()
    graphs = compile_graphs(PostgresSaver(pool) if sync else AsyncPostgresSaver(pool), sync)
    threads = ThreadPoolExecutor(250)

    async def run(load: Load) -> Stamps:
        graph, inputs = graphs[load.shape], {"left": load.steps, "pause": load.pause}
        config = {"configurable": {"thread_id": uuid.uuid4().hex}, "recursion_limit": 10_000}
        if sync:
            state = await asyncio.wrap_future(threads.submit(graph.invoke, inputs, config, durability="sync"))
        else:
            state = await graph.ainvoke(inputs, config, durability="sync")
        return state["first"], state["last"]

    with Listener(f"{folder}/{index}") as listener:
        print("ready")
        line = listener.accept()
        while load := await asyncio.to_thread(line.recv):
            try:
                line.send(await asyncio.gather(*(run(load) for _ in range(load.runs))))
            except Exception:
                line.send(RuntimeError(traceback.format_exc()))


if __name__ == "__main__":
    os.environ["LANGSMITH_TRACING"] = "false"  # never send a trace anywhere
    asyncio.run(serve(**json.loads(sys.argv[1])))
