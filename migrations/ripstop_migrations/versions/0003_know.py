"""Skipped ticks, an agent for each owner, and an index for each folder."""

import sqlalchemy as sa
from alembic import op

revision = "0003"
down_revision = "0002"


def upgrade() -> None:
    _add_skips()
    _tell_folders_apart()
    op.execute("UPDATE ripstop_agents SET tools_digest = tools_digest || '/' || owner WHERE owner IS NOT NULL")


def _add_skips() -> None:
    op.create_table(
        "ripstop_skips",
        sa.Column("tenant", sa.Text(), primary_key=True),
        sa.Column("schedule", sa.Text(), primary_key=True),
        sa.Column("first_at", sa.Double(), primary_key=True),
        sa.Column("last_at", sa.Double(), nullable=False),
        sa.Column("ticks", sa.BigInteger(), nullable=False),
        sa.Column("cause", sa.Text(), nullable=False),
        sa.Column("run", sa.Text()),
        sa.Column("workflow", sa.Text(), nullable=False),
        sa.Column("cron", sa.Text()),
        sa.Column("every", sa.BigInteger()),
        sa.Column("timezone", sa.Text(), nullable=False),
    )


def _tell_folders_apart() -> None:
    op.add_column("ripstop_indexes", sa.Column("folder", sa.Text(), nullable=False, server_default=sa.text("''")))
    op.add_column("ripstop_indexes", sa.Column("nth", sa.Integer(), nullable=False, server_default=sa.text("0")))
    op.add_column("ripstop_indexes", sa.Column("path", sa.Text()))
    op.add_column("ripstop_indexes", sa.Column("file_names", sa.Text()))
    op.drop_index("ripstop_indexes_by_key", "ripstop_indexes")
    key = ["name", "embedding", "chunk_size", "overlap", "version", "folder", "nth"]
    op.create_index("ripstop_indexes_by_key", "ripstop_indexes", key, unique=True)
