"""Alembic migrations of the journal. Revisions are numbered 0001, 0002 and so on."""

from pathlib import Path

from sqlalchemy import Connection

HEAD = 2  # stated here, so that opening an up-to-date journal need not load Alembic
VERSION_TABLE = "ripstop_version"


def version_table(connection: Connection) -> str:
    """Each app of a journal has its own. Alembic looks for it by a parameter, which no renaming of SQL reaches."""
    return str(connection.get_execution_options().get("version_table", VERSION_TABLE))


def upgrade(connection: Connection) -> None:
    """Apply every missing revision, inside the caller's transaction."""
    from alembic import command
    from alembic.config import Config

    config = Config(attributes={"connection": connection})
    config.set_main_option("script_location", str(Path(__file__).parent).replace("%", "%%"))
    command.upgrade(config, "head")
