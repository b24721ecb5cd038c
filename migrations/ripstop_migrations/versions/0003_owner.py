"""The key that business keys are encrypted with. A step's digest is encrypted too, so no index can have it."""

import sqlalchemy as sa
from alembic import op

revision = "0003"
down_revision = "0002"


def upgrade() -> None:
    op.create_table(
        "ripstop_lookup_keys",
        sa.Column("fingerprint", sa.Text(), primary_key=True),
        sa.Column("secret", sa.Text(), nullable=False),
    )
    sharing = sa.text("waits_for = 'share'")
    op.drop_index("ripstop_steps_sharing", "ripstop_steps")
    op.create_index(
        "ripstop_steps_sharing", "ripstop_steps", ["run_id", "key"], postgresql_where=sharing, sqlite_where=sharing
    )
