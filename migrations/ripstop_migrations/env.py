"""Run by Alembic, on the connection that `upgrade` gives it."""

from alembic import context

from ripstop_migrations import version_table

connection = context.config.attributes["connection"]
context.configure(connection=connection, version_table=version_table(connection), render_as_batch=True)
context.run_migrations()
