import shutil
import sys
from pathlib import Path
from subprocess import CompletedProcess

import pytest

from ripstop.cli import main
from tests.support import forked


@pytest.fixture(autouse=True)
def shop(clean_environment, tmp_path):
    """shop.py, in the working folder."""
    return Path(shutil.copy(Path(__file__).with_name("shop.py"), tmp_path))


@pytest.fixture
def ripstop():
    """The real command, with no terminal."""

    def run(*arguments):
        command = [sys.executable, "-m", "ripstop", *arguments]
        return forked.run(command)

    return run


@pytest.fixture
def inline(capsys):
    """The command in this process, for those that import no user code and start no worker."""

    def run(*arguments):
        capsys.readouterr()
        with pytest.raises(SystemExit) as exit:
            main(arguments)
        return CompletedProcess(arguments, exit.value.code, *capsys.readouterr())

    return run
