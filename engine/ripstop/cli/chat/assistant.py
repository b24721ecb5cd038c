"""The assistant that `chat` offers when it is given no source."""

from collections.abc import Sequence

from ripstop.app import App
from ripstop.settings import Settings
from ripstop.tools.builtin.calculator import Calculator
from ripstop.tools.builtin.clock import Clock
from ripstop.tools.builtin.files import Files
from ripstop.tools.builtin.text import Text
from ripstop.tools.config_files import load_servers


def plain_assistant(configs: Sequence[str] = ()) -> App:
    """Only files named in `configs` are read: one that came with the folder could start any program."""
    # The files here are the user's own, so adding to one is asked about, like overwriting it.
    files = Files(root=".", mode="readwrite", overwrite=True, delete=True, approve=["files_append"])
    servers = [server for path in dict.fromkeys(configs) for server in load_servers(path)]
    app = App()
    app.settings = Settings.load()  # it is no app of its own, and uses the journal's
    app.agent(
        "assistant",
        instructions="You are a helpful assistant in a terminal. Answer in plain text.",
        tools=[files, Calculator(), Clock(), Text(), *servers],
    )
    return app
