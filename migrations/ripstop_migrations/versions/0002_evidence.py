"""Format 2: inquiries, holds, routing, released keys, restored journals, lookups, skipped ticks and owners."""

import time

import sqlalchemy as sa
from alembic import op

revision = "0002"
down_revision = "0001"

_OPEN = "status IN ('waiting', 'held', 'ready', 'running', 'in_doubt')"


def upgrade() -> None:
    _add("ripstop_runs", restored_at=sa.Double())
    for table in ("ripstop_runs", "ripstop_schedules"):
        op.add_column(table, sa.Column("priority", sa.Text(), nullable=False, server_default=sa.text("'normal'")))
    op.add_column("ripstop_runs", sa.Column("takes", sa.Integer(), nullable=False, server_default=sa.text("0")))
    _add("ripstop_steps", workflow=sa.Text(), standby=sa.Text(), run_tenant=sa.Text(), run_priority=sa.Text())
    _add("ripstop_steps", called_until=sa.Double(), in_flight_until=sa.Double(), ask_at=sa.Double())
    _add("ripstop_runs", stuck_for=sa.Text(), advancer=sa.Text(), advancer_until=sa.Double())
    op.add_column(
        "ripstop_runs", sa.Column("advance_crashes", sa.Integer(), nullable=False, server_default=sa.text("0"))
    )
    _add("ripstop_steps", alibi=sa.Text())
    for counter in ("asks", "inquiry_crashes"):
        op.add_column("ripstop_steps", sa.Column(counter, sa.Integer(), nullable=False, server_default=sa.text("0")))
    _add("ripstop_signals", sent_by=sa.Text())
    _index("ripstop_signals_by_sender", "ripstop_signals", ["sent_by"], "sent_by IS NOT NULL")
    _add("ripstop_keys", earlier=sa.Text(), role=sa.Text(), inherited_until=sa.Double())
    _index("ripstop_runs_of_format_1", "ripstop_runs", ["id"], "format = 1 AND ended_at IS NULL")
    _index("ripstop_runs_ended", "ripstop_runs", ["created_at", "id"], "ended_at IS NOT NULL")
    _index("ripstop_runs_forks", "ripstop_runs", ["forked_from"], "forked_from IS NOT NULL")
    _index(
        "ripstop_steps_stopped",
        "ripstop_steps",
        ["run_id", "name"],
        "status = 'rejected' OR status = 'failed' AND unsure",
    )
    _index("ripstop_entries_duplicates", "ripstop_entries", ["run_id"], "kind = 'duplicate'")
    _index("ripstop_signals_taken", "ripstop_signals", ["run_id", "seq", "id"], "seq IS NOT NULL")
    op.create_table(
        "ripstop_releases",
        sa.Column("id", sa.Text(), primary_key=True),
        sa.Column("tenant", sa.Text(), nullable=False),
        sa.Column("key", sa.Text(), nullable=False),
        sa.Column("data", sa.Text(), nullable=False),
        sa.Column("at", sa.Double(), nullable=False),
    )
    op.create_index("ripstop_releases_by_key", "ripstop_releases", ["tenant", "key", "at"])
    op.create_table(
        "ripstop_journal",
        sa.Column("id", sa.Integer(), primary_key=True, autoincrement=False),
        sa.Column("home", sa.Text()),
        sa.Column("seed", sa.Text()),
        sa.Column("restored_at", sa.Double()),
        sa.Column("pruned_through", sa.Double()),
        sa.Column("form_key", sa.Text()),
    )
    op.execute("INSERT INTO ripstop_journal (id) VALUES (1)")
    _carry_over_open_work()
    _add_seats_of_runs()
    _index_by_route()
    _vacuum_sooner()
    _carry_over_rejections()
    _add_lookups()
    _count_in_keys_and_lanes()
    _add_approvers()
    _add_times_of_asking()
    _add_retries()
    _add_skips()
    _add_erasures()
    _tell_folders_apart()
    _add_search()
    _add_workers()
    op.execute("UPDATE ripstop_agents SET tools_digest = tools_digest || '/' || owner WHERE owner IS NOT NULL")


def _index_by_route() -> None:
    workflow, versioned = "coalesce(workflow, '')", "(workflow || '@' || CAST(version AS TEXT))"
    run_route = (
        "(CAST(version AS TEXT) || ' ' || queue || ' ' || priority || ' ' || "
        "CASE WHEN status <> 'queued' OR seat_lane IS NOT NULL THEN 'going' "
        "WHEN parent_id IS NOT NULL THEN 'child' WHEN began_at > created_at THEN 'delayed' ELSE 'new' END)"
    )
    step_route = (
        "(handler || ' ' || queue || ' ' || run_priority || ' ' || "
        "CASE WHEN approval_id IS NULL THEN 'going' ELSE 'approved' END)"
    )
    timed = "status = 'running' OR status = 'waiting' OR status = 'held' OR status = 'in_doubt'"
    ready, asking = "status = 'ready' AND due_at IS NOT NULL", "ask_at IS NOT NULL AND due_at IS NULL"
    op.drop_index("ripstop_runs_due", "ripstop_runs")
    op.drop_index("ripstop_steps_due", "ripstop_steps")
    _index("ripstop_runs_stuck", "ripstop_runs", [versioned, "stuck_at"], "stuck_at IS NOT NULL")
    _index("ripstop_steps_due", "ripstop_steps", ["status", "due_at"], f"due_at IS NOT NULL AND ({timed})")
    for table, name, route, tenant, moment, where in (
        ("ripstop_runs", "due", run_route, "tenant", "due_at", "due_at IS NOT NULL"),
        ("ripstop_steps", "ready", step_route, "run_tenant", "due_at", ready),
        ("ripstop_steps", "asking", step_route, "run_tenant", "ask_at", asking),
    ):
        _index(f"{table}_{name}", table, [workflow, route, moment], where)
        _index(f"{table}_{name}_lines", table, [f"({workflow} || ' ' || {route})", f"('.' || {tenant})", moment], where)


def _vacuum_sooner() -> None:
    """Sweeps walk the index entries of finished work until a vacuum, by default once a fifth of a table is dead."""
    if op.get_bind().dialect.name == "postgresql":
        for table in ("ripstop_runs", "ripstop_steps"):
            op.execute(f"ALTER TABLE {table} SET (autovacuum_vacuum_scale_factor = 0.02)")


def _add_lookups() -> None:
    """The key that business keys are encrypted with. A digest is encrypted too, so no index can have it."""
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


def _count_in_keys_and_lanes() -> None:
    op.add_column("ripstop_keys", sa.Column("awaited", sa.Boolean(), nullable=False, server_default=sa.text("false")))
    op.execute("UPDATE ripstop_keys SET awaited = TRUE WHERE state = 'open'")
    for table, name, type in (
        ("ripstop_lanes", "seated", sa.Integer()),
        ("ripstop_lanes", "queued", sa.BigInteger()),
        ("ripstop_lanes", "started", sa.BigInteger()),
        ("ripstop_starts", "number", sa.BigInteger()),
    ):
        op.add_column(table, sa.Column(name, type, nullable=False, server_default=sa.text("0")))
    op.execute(
        """UPDATE ripstop_starts SET number = nth
           FROM (SELECT id, row_number() OVER (PARTITION BY lane ORDER BY at, id) AS nth FROM ripstop_starts) AS counted
           WHERE ripstop_starts.id = counted.id"""
    )
    # Format 1 pruned lanes that were still in use.
    for column, counts in (
        ("seated", "SELECT seat_lane, 0, 0, count(*) FROM ripstop_steps WHERE seated GROUP BY seat_lane"),
        ("started", "SELECT lane, 0, 0, count(*) FROM ripstop_starts WHERE TRUE GROUP BY lane"),
    ):
        op.execute(
            f"""INSERT INTO ripstop_lanes (name, booked_until, used_at, {column}) {counts}
                ON CONFLICT (name) DO UPDATE SET {column} = excluded.{column}"""
        )
    for table, name in (("keys", "expiring"), ("steps", "keyed"), ("steps", "unseated"), ("starts", "by_lane")):
        op.drop_index(f"ripstop_{table}_{name}", f"ripstop_{table}")
    _index("ripstop_keys_expiring", "ripstop_keys", ["expires_at"], "expires_at IS NOT NULL")
    in_line = ["business_key", "created_at", "position"]
    _index("ripstop_steps_keyed", "ripstop_steps", in_line, "waits_for = 'key' AND due_at IS NULL")
    seat_order = "(created_at + CASE run_priority WHEN 'high' THEN -3600 WHEN 'low' THEN 3600 ELSE 0 END)"
    _index("ripstop_steps_unseated", "ripstop_steps", ["seat_lane", seat_order, "position"], "waits_for = 'seat'")
    op.create_index("ripstop_starts_by_lane", "ripstop_starts", ["lane", "number"])


def _add_seats_of_runs() -> None:
    _add("ripstop_runs", seat_lane=sa.Text(), seat_rule=sa.Text(), in_line_at=sa.Double())
    op.add_column("ripstop_runs", sa.Column("ticket", sa.BigInteger()))
    op.add_column("ripstop_lanes", sa.Column("passes", sa.Integer(), nullable=False, server_default=sa.text("0")))
    in_line = "in_line_at IS NOT NULL"
    _index("ripstop_runs_seated", "ripstop_runs", ["seat_lane"], "seat_lane IS NOT NULL AND in_line_at IS NULL")
    _index("ripstop_runs_in_line", "ripstop_runs", ["seat_lane", "priority", "in_line_at", "ticket"], in_line)
    _index("ripstop_runs_by_rule", "ripstop_runs", ["seat_rule"], in_line)


def _add_approvers() -> None:
    _add("ripstop_steps", escalated_to=sa.Text(), reminders=sa.Text(), tally=sa.Text(), for_user=sa.Text())
    _index("ripstop_steps_by_role", "ripstop_steps", ["role", "run_id"], "approval_id IS NOT NULL")
    _index("ripstop_steps_escalated", "ripstop_steps", ["escalated_to"], "escalated_to IS NOT NULL")
    _add("ripstop_runs", user_id=sa.Text(), started_by=sa.Text())
    op.add_column(
        "ripstop_runs", sa.Column("has_reviews", sa.Boolean(), nullable=False, server_default=sa.text("false"))
    )


def _add_times_of_asking() -> None:
    """Format 1 asked when the calls ahead of one had left its key, and again when it refused an edit."""
    _add("ripstop_steps", asked_at=sa.Double())
    op.execute(
        """UPDATE ripstop_steps SET asked_at = asked.at FROM (
               SELECT run_id, step, max(at) AS at FROM (
                   SELECT run_id, step, at FROM ripstop_entries WHERE kind = 'bad_edit'
                   UNION ALL
                   SELECT mine.run_id, mine.key, ahead.settled_at FROM ripstop_steps AS mine
                   JOIN ripstop_steps AS ahead ON ahead.business_key = mine.business_key
                   JOIN ripstop_runs AS my_run ON my_run.id = mine.run_id
                   JOIN ripstop_runs AS its_run ON its_run.id = ahead.run_id AND its_run.tenant = my_run.tenant
                   WHERE mine.approval_id IS NOT NULL AND ahead.settled_at > mine.created_at
                     AND (ahead.created_at, ahead.position) < (mine.created_at, mine.position)) AS times
               GROUP BY run_id, step) AS asked
           WHERE ripstop_steps.run_id = asked.run_id AND key = asked.step"""
    )


def _add_retries() -> None:
    _add("ripstop_steps", superseded=sa.Text())
    _add("ripstop_runs", former_ids=sa.Text())
    op.add_column("ripstop_runs", sa.Column("retries", sa.Integer(), nullable=False, server_default=sa.text("0")))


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


def _add_erasures() -> None:
    op.create_table(
        "ripstop_erasures",
        sa.Column("id", sa.Text(), primary_key=True),
        sa.Column("tenant", sa.Text(), nullable=False),
        sa.Column("data", sa.Text(), nullable=False),
        sa.Column("at", sa.Double(), nullable=False),
    )
    op.create_table(
        "ripstop_erased_runs",
        sa.Column("erased_id", sa.Text(), primary_key=True),
        sa.Column("tenant", sa.Text(), nullable=False),
    )


def _tell_folders_apart() -> None:
    op.add_column("ripstop_indexes", sa.Column("folder", sa.Text(), nullable=False, server_default=sa.text("''")))
    op.add_column("ripstop_indexes", sa.Column("nth", sa.Integer(), nullable=False, server_default=sa.text("0")))
    op.add_column("ripstop_indexes", sa.Column("path", sa.Text()))
    op.add_column("ripstop_indexes", sa.Column("host", sa.Text()))
    op.add_column("ripstop_indexes", sa.Column("sample", sa.Text()))
    op.drop_index("ripstop_indexes_by_key", "ripstop_indexes")
    key = ["name", "embedding", "chunk_size", "overlap", "version", "folder", "nth"]
    op.create_index("ripstop_indexes_by_key", "ripstop_indexes", key, unique=True)


def _add_search() -> None:
    """Every run begins with no entry. Workers make them, and a search reads the runs that have none."""
    op.add_column(
        "ripstop_runs", sa.Column("indexed_revision", sa.Double(), nullable=False, server_default=sa.text("0"))
    )
    unindexed = "indexed_revision <> (coalesce(ended_at, 0) + issued + generation + retries)"
    _index("ripstop_runs_unindexed", "ripstop_runs", ["created_at", "id"], unindexed)
    _index("ripstop_runs_by_user", "ripstop_runs", ["user_id", "created_at", "id"], "user_id IS NOT NULL")
    bytewise = sa.Text().with_variant(sa.Text(collation="C"), "postgresql")
    op.create_table(
        "ripstop_search",
        sa.Column("run_id", sa.Text(), primary_key=True),
        sa.Column("tenant", sa.Text(), nullable=False),
        sa.Column("created_at", sa.Double(), nullable=False),
        sa.Column("failure", sa.Text()),
        sa.Column("failed_tool", sa.Text()),
        sa.Column("names", bytewise, nullable=False),
        sa.Column("words", bytewise, nullable=False),
    )
    for name, column in (("failures", "failure"), ("failed_tools", "failed_tool")):
        columns = [column, "created_at", "run_id", "tenant"]
        _index(f"ripstop_search_{name}", "ripstop_search", columns, f"{column} IS NOT NULL")
    if op.get_bind().dialect.name == "postgresql":
        op.execute("CREATE INDEX ripstop_search_words ON ripstop_search USING gin (string_to_array(words, ' '))")


def _add_workers() -> None:
    op.create_table(
        "ripstop_workers",
        sa.Column("name", sa.Text(), primary_key=True),
        sa.Column("served", sa.Text(), nullable=False),
        sa.Column("slots", sa.Integer(), nullable=False),
        sa.Column("busy", sa.Integer(), nullable=False),
        sa.Column("draining", sa.Boolean(), nullable=False, server_default=sa.text("false")),
        sa.Column("started_at", sa.Double(), nullable=False),
        sa.Column("seen_at", sa.Double(), nullable=False),
    )


def _carry_over_open_work() -> None:
    op.execute(
        f"""UPDATE ripstop_steps SET workflow = (
                SELECT workflow FROM ripstop_runs WHERE id = run_id AND ripstop_runs.queue = ripstop_steps.queue),
                run_tenant = (SELECT tenant FROM ripstop_runs WHERE id = run_id), run_priority = 'normal'
            WHERE {_OPEN} AND handler IS NOT NULL"""
    )
    # Format 1 did not keep when an interrupted call ended. It was before now.
    op.execute(
        sa.text(
            f"""UPDATE ripstop_steps
                SET called_until = :now,
                    ask_at = CASE WHEN status = 'in_doubt' AND due_at IS NULL AND policy LIKE :reconciles THEN 0 END
                WHERE {_OPEN} AND (unsure OR attempt > 1 OR attempt = 1 AND status <> 'running')"""
        ).bindparams(now=time.time(), reconciles='%"reconciles":true%')
    )
    op.execute("UPDATE ripstop_keys SET inherited_until = expires_at WHERE state IN ('open', 'freed')")
    op.execute(
        """UPDATE ripstop_keys SET role = (
               SELECT role FROM ripstop_steps WHERE run_id = ripstop_keys.run_id AND key = ripstop_keys.step)
           WHERE decision IS NOT NULL"""
    )


def _carry_over_rejections() -> None:
    """Format 1 forgot a key whose call was rejected. The call is not described, since it may be encrypted."""
    op.execute(
        """INSERT INTO ripstop_keys (tenant, key, state, run_id, step, idempotency_key, asked, approved, role, earlier)
           SELECT tenant, business_key, 'freed', run_id, key, idempotency_key, '', '', role,
                  '{"brief": "An earlier call with this key was rejected."}'
           FROM (
               SELECT tenant, business_key, run_id, key, idempotency_key, role,
                      row_number() OVER (PARTITION BY tenant, business_key ORDER BY settled_at DESC) AS nth
               FROM ripstop_steps JOIN ripstop_runs ON id = run_id
               WHERE ripstop_steps.status = 'rejected' AND business_key IS NOT NULL) AS rejected
           WHERE nth = 1
           ON CONFLICT (tenant, key) DO UPDATE SET earlier = excluded.earlier
           WHERE ripstop_keys.state IN ('open', 'freed')"""
    )


def _add(table: str, **types: sa.Double[float] | sa.Text) -> None:
    for name, type in types.items():
        op.add_column(table, sa.Column(name, type))


def _index(name: str, table: str, columns: list[str], where: str) -> None:
    parts = [column if column.isidentifier() else sa.text(column) for column in columns]
    op.create_index(name, table, parts, postgresql_where=sa.text(where), sqlite_where=sa.text(where))
