import pytest

from ripstop.cli import main


@pytest.fixture
def command(capsys, monkeypatch, database_url):
    """Runs the command line in this process. Gives its exit code and all that it printed."""
    monkeypatch.setenv("RIPSTOP_DATABASE_URL", database_url)

    def run(*arguments):
        capsys.readouterr()
        with pytest.raises(SystemExit) as exit:
            main(arguments)
        return exit.value.code, "".join(capsys.readouterr())

    return run
