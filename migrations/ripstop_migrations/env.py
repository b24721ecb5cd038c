"""Run by Alembic, on the connection that `upgrade` gives it."""

from alembic import context

from ripstop_migrations import VERSION_TABLE

context.configure(connection=context.config.attributes["connection"], version_table=VERSION_TABLE, render_as_batch=True)
context.run_migrations()
