import sys
from pathlib import Path
from subprocess import CompletedProcess

import pytest

from ripstop.cli import main


@pytest.fixture
def ripstop(capsys, monkeypatch, tmp_path):
    """The command in this process. The project's modules are forgotten after each call."""
    monkeypatch.setattr(sys, "path", list(sys.path))

    def run(*arguments):
        capsys.readouterr()
        with pytest.raises(SystemExit) as exit:
            main(arguments)
        for name, module in list(sys.modules.items()):
            if str(getattr(module, "__dict__", {}).get("__file__")).startswith(str(tmp_path)):
                del sys.modules[name]
        return CompletedProcess(arguments, exit.value.code, *capsys.readouterr())

    return run


@pytest.fixture
def write():
    def write(files):
        for name, text in files.items():
            Path(name).parent.mkdir(parents=True, exist_ok=True)
            Path(name).write_bytes(text.encode())

    return write
