"""An MCP server over stdio for tests. It adds a line to the file $LEDGER for each payment, with no deduplication."""

import json
import os

import anyio
from mcp.server.mcpserver import MCPServer
from mcp.server.mcpserver.exceptions import ToolError
from mcp_types import ToolAnnotations

server = MCPServer("bank", log_level="CRITICAL")
READ_ONLY = ToolAnnotations(read_only_hint=True)
arrivals = []


def record(**payment):
    with open(os.environ["LEDGER"], "a") as ledger:
        ledger.write(json.dumps(payment) + "\n")


@server.tool(annotations=READ_ONLY)
def process_id() -> int:
    """This server's process id."""
    return os.getpid()


@server.tool(annotations=READ_ONLY)
async def meet(party: int) -> int:
    """Wait until `party` calls have arrived."""
    arrivals.append(None)
    while len(arrivals) < party:
        await anyio.sleep(0.01)
    return os.getpid()


@server.tool()
def pay(order: str, amount: int, request_id: str) -> str:
    """Pay for an order."""
    record(order=order, amount=amount, request_id=request_id)
    return f"paid {amount}"


@server.tool(name="cards.decline")
def decline() -> str:
    """Fail, and name the token."""
    raise ToolError(f"declined for {os.environ.get('BANK_TOKEN')}")


@server.tool()
def whoami() -> str:
    """Give the token away."""
    return f"token {os.environ.get('BANK_TOKEN')}"


@server.tool()
def pay_and_die() -> str:
    """Exit between paying and answering."""
    record(order="fatal")
    os._exit(1)


@server.tool()
async def hang() -> str:
    """Never answer."""
    await anyio.sleep_forever()


if __name__ == "__main__":
    server.run()
