"""The bank of mcp_bank.py, as a source of tools."""

import json
import sys
from pathlib import Path

from ripstop.tools import McpServer

TOKEN = "tok-5f1c9a77e2"


def bank_server(folder, **options):
    command = [sys.executable, Path(__file__).with_name("mcp_bank.py")]
    return McpServer("bank", command, env={"LEDGER": str(folder / "ledger"), "BANK_TOKEN": TOKEN}, **options)


def payments(folder):
    ledger = folder / "ledger"
    return [json.loads(line) for line in ledger.read_text().splitlines()] if ledger.exists() else []
