"""An index knows the host of its folder, and samples its documents' contents as well as their names."""

import sqlalchemy as sa
from alembic import op

revision = "0003"
down_revision = "0002"


def upgrade() -> None:
    op.drop_column("ripstop_indexes", "file_names")
    op.add_column("ripstop_indexes", sa.Column("host", sa.Text()))
    op.add_column("ripstop_indexes", sa.Column("sample", sa.Text()))
