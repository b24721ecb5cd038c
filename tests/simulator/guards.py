"""Each guard in the engine, as the edit of its source that removes it, and the invariants that should then break."""

from tests.simulator.mutation import Guard

TWICE = "nothing_is_paid_twice"
LEASE = "a_call_starts_only_under_its_lease"
ENDS = "every_run_ends_once_faults_stop"
APPROVED = "only_what_was_approved_is_paid"
SIGNALS = "each_signal_is_heard_once_and_in_order"
STOPPED = "nothing_unshielded_starts_after_a_stop"
UNDONE = "every_effect_is_compensated_once"
SEATED = "a_concurrency_limit_is_never_exceeded"
TRUTH = "the_journal_tells_the_truth_about_payments"
HELD_AGAIN = "a_call_after_a_rejection_needs_approval"
KEPT = "a_live_worker_keeps_its_leases"
RUNNING = "a_running_call_is_not_retried_or_failed"
ALONE = "a_step_that_can_reconcile_is_never_left_to_a_person"
BOUND = "a_key_that_was_paid_is_not_free"
RECORDED = "a_duplicate_that_is_reported_is_recorded"
CAPPED = "the_bill_never_exceeds_the_limit_and_its_top_ups"
COVERED = "the_spend_covers_the_bill"
WOKEN = "a_line_for_a_key_will_be_woken"
QUORUM = "enough_different_people_approved_just_what_is_paid"
WHOLE = "a_finished_turn_is_stored_once_and_whole"

GUARDS = {
    "attempt fencing": Guard(
        "journal.lifecycle.outcomes",
        "return step.attempt == claim.step.attempt and (",
        "return (",
        "only_the_last_attempt_settles_a_repeatable_step",
    ),
    "attempt fencing in a batch": Guard(
        "journal.lifecycle.moves", " AND attempt = tried", "", "only_the_last_attempt_settles_a_repeatable_step"
    ),
    "a step settles once": Guard(
        "journal.lifecycle.outcomes", "if not _counts(step, claim, outcome):", "if False:", "settled_rows_never_change"
    ),
    "conditional claim": Guard("journal.lifecycle.claims", " AND holder = taker)", ")", TWICE),
    "compare-and-set on applied": Guard(
        "journal.lifecycle.advances", " AND runs.applied = expected", "", "the_engine_logs_no_error"
    ),
    "lease check before the call": Guard("runtime.performer", "if not lease_holds():", "if False:", LEASE),
    "renewing leases": Guard("runtime.heartbeat", "if may_try and (", "if False and (", KEPT),
    "overtaking a silent renewal": Guard(
        "runtime.heartbeat", " or self._clock() - began_at >= self._renew_after / 2", "", KEPT, "payouts"
    ),
    "vouching for a reaped call": Guard(
        "journal.lifecycle.leases", "crashes > died AND", "FALSE AND", RUNNING, "payouts"
    ),
    "renewing a lease that is lost": Guard(
        "runtime.heartbeat", "in every if now", "in every if not lease.lost and now", RUNNING, "payouts"
    ),
    "doubt after a crash": Guard(
        "journal.lifecycle.outcomes",
        "unknown_outcomes.begin(tx, step, word, reconciles=policy.reconciles, **changes)",
        "moves.go_on(tx, step, crashes=crashes)",
        TWICE,
    ),
    "asking reconcile after a crash": Guard(
        "journal.lifecycle.outcomes", "reconciles=policy.reconciles,", "reconciles=False,", ALONE
    ),
    "asking reconcile after garbage": Guard(
        "runtime.performer", "keyed or self.code.reconciler:", "keyed:", TRUTH, "payouts"
    ),
    "doubt after a timeout": Guard("runtime.performer", "if lost or keyed or", "if keyed or", TRUTH, "fan_out"),
    "doubt after garbage, with a key": Guard(
        "runtime.performer", "if lost or keyed or", "if lost or", TRUTH, "business_key"
    ),
    "doubt at the deadline": Guard(
        "journal.lifecycle.outcomes", 'if claim.policy.effect == "once":', "if False:", TRUTH, "payouts"
    ),
    "garbage is marked unsure": Guard("runtime.performer", "final=True, unsure=True)", "final=True)", TRUTH, "fan_out"),
    "garbage is not retried": Guard(
        "runtime.performer", "Failed(text, final=True, unsure=True)", "Failed(text)", TWICE, "fan_out"
    ),
    "a declared refusal": Guard(
        "runtime.performer",
        "final=True) if refused",
        "final=True) if False",
        "a_declared_refusal_fails_its_step",
        "payouts",
    ),
    "a timeout is no refusal": Guard(
        "runtime.unknown_outcome", " and not leaves_outcome_unknown(error)", "", TRUTH, "payouts"
    ),
    "the in-flight window": Guard("journal.lifecycle.outcomes", " + absent.in_flight)", ")", TWICE, "payouts"),
    "a step's own in-flight window": Guard(
        "runtime.performer", "if self.code.in_flight is None else", "if True else", TWICE, "payouts"
    ),
    "a lookup counts from when it began": Guard(
        "journal.lifecycle.outcomes", "if inquiry.began_at <", "if tx.now <", TWICE, "payouts"
    ),
    "the window opens when the call ends": Guard(
        "journal.lifecycle.outcomes", "called_until=ended or tx.now", "called_until=step.started_at", TWICE, "payouts"
    ),
    "the window opens when the lease ends": Guard(
        "journal.lifecycle.outcomes",
        "Changes(error=error, called_until=tx.now)",
        "Changes(error=error, called_until=step.started_at)",
        TWICE,
        "payouts",
    ),
    "asking again after a failure": Guard(
        "journal.lifecycle.unknown_outcomes", "ask_at=tx.now + _pause(step),", "ask_at=None,", ALONE, "payouts"
    ),
    "asking again after a crash": Guard(
        "journal.lifecycle.outcomes", "if crashes < 2 * POISONED_AFTER:", "if False:", ALONE, "payouts"
    ),
    "a lookup that gives None proves nothing": Guard(
        "runtime.performer", "outcome = self._keep(result)", "return Succeeded(codec.dumps(result))", TRUTH, "payouts"
    ),
    "inquiry fencing": Guard(
        "journal.lifecycle.outcomes",
        "return unknown_outcomes.is_current(step, claim)",
        "return step.seq is None",
        "the_engine_logs_no_error",
        "payouts",
    ),
    "no retry while the call runs": Guard(
        "journal.lifecycle.unknown_outcomes", "return leased or ", "return ", RUNNING, "payouts"
    ),
    "no retry while a reaped call runs": Guard(
        "journal.lifecycle.unknown_outcomes", " or (step.called_until or 0) > now", "", RUNNING, "payouts"
    ),
    "recording a duplicate": Guard(
        "journal.lifecycle.late_effects", "if other := ", "if other := False and ", RECORDED, "payouts"
    ),
    "telling a duplicate from what reconcile found": Guard(
        "journal.lifecycle.late_effects",
        "if attempt == step.attempt and result == step.result:\n            return\n        known.add(step.attempt)",
        "known.add(0)",
        "no_duplicate_is_recorded_without_cause",
        "payouts",
    ),
    "a run's limit": Guard(
        "journal.lifecycle.run_seats",
        "min(limit - seated - len(ids), _PAGE)",
        "min(limit - len(ids), _PAGE)",
        "runs_keep_to_their_limit",
        "teller",
    ),
    "passing a run's seat on": Guard(
        "journal.lifecycle.run_seats", "if run.in_line_at is None:", "if False:", "runs_keep_to_their_limit", "teller"
    ),
    "due while behind": Guard(
        "journal.lifecycle.moves",
        "ELSE {now} + :due_in END",
        "ELSE ripstop_runs.due_at END",
        "a_run_that_is_behind_is_due",
    ),
    "still due after a partial advance": Guard(
        "journal.lifecycle.advances",
        "CASE WHEN (found.settled > found.applied OR has_reviews) AND NOT ends THEN now + {HOLD} END",
        "NULL",
        "a_run_that_is_behind_is_due",
    ),
    "sweeping up lost messages": Guard("runtime.feeder", "self._take(lengths, room, now)", "0", ENDS),
    "settlements in order": Guard(
        "journal.reads.replay",
        "seq <= :last ORDER BY seq",
        "seq <= :last ORDER BY position",
        "the_engine_logs_no_error",
    ),
    "a withdrawn effect is awaited": Guard(
        "journal.lifecycle.withdrawals", "(has_effect and (", "(False and (", TRUTH, "first_wins"
    ),
    "first decision wins": Guard(
        "journal.lifecycle.approvals",
        "if not _repeats(first, step, decision, fit):",
        "if False:",
        "one_decision_wins_and_binds",
        "approvals",
    ),
    "no decision after expiry": Guard(
        "journal.lifecycle.approvals",
        "(step.expires_at or 1e99) <= tx.now",
        "False",
        "no_decision_is_taken_after_expiry",
        "approvals",
    ),
    "the held state": Guard(
        "journal.lifecycle.new_steps", "return StepStatus.HELD", "return StepStatus.READY", APPROVED, "approvals"
    ),
    "the held state behind a key": Guard(
        "journal.lifecycle.admission",
        "if (request := codec.loads(step.request)) is None:",
        "if True:",
        APPROVED,
        "business_key",
    ),
    "the hold after a rejection": Guard(
        "journal.lifecycle.earlier_calls", "status = 'rejected' OR ", "", HELD_AGAIN, "second_try"
    ),
    "the hold after an unsure failure": Guard(
        "journal.lifecycle.earlier_calls", " OR status = 'failed' AND unsure", "", HELD_AGAIN, "second_try"
    ),
    "the hold after a key's rejection": Guard(
        "journal.lifecycle.business_keys", "(unsure or rejected)", "unsure", HELD_AGAIN, "business_key"
    ),
    "the hold after a key's unsure failure": Guard(
        "journal.lifecycle.business_keys", "(unsure or rejected)", "rejected", HELD_AGAIN, "business_key"
    ),
    "a hold outlasts the next call": Guard(
        "journal.lifecycle.business_keys", '"earlier": key.earlier,', '"earlier": None,', HELD_AGAIN, "business_key"
    ),
    "the approver's edit": Guard("runtime.performer", "Packed(self.edit, ", "Packed({}, ", APPROVED, "approvals"),
    "a business key under way": Guard(
        "journal.lifecycle.business_keys",
        "else Taken()",
        'else Acquired(call["idempotency_key"])',
        TWICE,
        "business_key",
    ),
    "a business key that is done": Guard(
        "journal.lifecycle.business_keys", "if done or unsure:", "if unsure:", TWICE, "business_key"
    ),
    "a guess does not free a key": Guard(
        "journal.lifecycle.business_keys", "if done or unsure:", "if done:", BOUND, "business_key"
    ),
    "garbage from an idempotent step is a guess": Guard(
        "runtime.performer",
        "Failed(text, unsure=True)",
        "Failed(text, unsure=leaves_outcome_unknown(error))",
        BOUND,
        "business_key",
    ),
    "waking a key's waiters": Guard(
        "journal.lifecycle.business_keys", "for step in leaving]", "for step in ()]", WOKEN, "business_key"
    ),
    "a woken waiter wakes the next": Guard("journal.lifecycle.business_keys", ", *woken]", "]", WOKEN, "crowd"),
    "a woken waiter remembers the line": Guard(
        "journal.lifecycle.business_keys", "step.due_at is not None or _name", "_name", WOKEN, "crowd"
    ),
    "a batch leaves an awaited key alone": Guard(
        "journal.lifecycle.business_keys", "SELECT NOT awaited", "SELECT TRUE", WOKEN, "crowd"
    ),
    "a batch takes only new keys": Guard(
        "journal.lifecycle.business_keys",
        "AND key = value)",
        "AND FALSE)",
        "the_engine_logs_no_error",
        "business_key",
    ),
    "a batch looks for an earlier call": Guard(
        "journal.lifecycle.earlier_calls", "AND name = value AND", "AND FALSE AND", HELD_AGAIN, "second_try"
    ),
    "a signal's id": Guard(
        "journal.lifecycle.signals", '"dedup": dedup}', '"dedup": dedup + str(run.settled)}', SIGNALS, "inbox"
    ),
    "oldest signal first": Guard(
        "journal.lifecycle.signals", "ORDER BY id LIMIT 1", "ORDER BY id DESC LIMIT 1", SIGNALS, "inbox"
    ),
    "putting signals back": Guard(
        "kernel.execution", "                self._decline(future.key)", "                pass", ENDS, "inbox"
    ),
    "a cancelled receive gives back": Guard(
        "journal.lifecycle.signals", "for each in advance.declined]", "for each in ()]", ENDS, "inbox"
    ),
    "a cancel is seen first": Guard(
        "journal.lifecycle.advances", "coalesce(cancel_seq, 0) <= seen", "TRUE", STOPPED, "saga"
    ),
    "a cancel withdraws at once": Guard(
        "journal.lifecycle.stops", "_open_steps(tx, run, spare_shielded=True)", "[]", STOPPED, "saga"
    ),
    "sparing a finally's steps": Guard(
        "journal.lifecycle.stops", "spare_shielded and step.shielded", "False", UNDONE, "saga"
    ),
    "a cleanup's tasks are shielded": Guard("kernel.loop", "(task.shielded or ", "(", UNDONE, "saga"),
    "awaiting a child": Guard(
        "journal.lifecycle.withdrawals",
        "if step.child_id is not None:",
        "if False:",
        "children_end_before_their_parent",
        "family",
    ),
    "telling the parent": Guard("journal.lifecycle.children", "if child.ended_at is None:", "if True:", ENDS, "family"),
    "counting seats": Guard(
        "journal.lifecycle.seats", "seat_lane = lane AND seated", "FALSE", "a_lane_counts_its_seats", "limited"
    ),
    "room for a new step": Guard("journal.lifecycle.seats", "- coalesce(lane_seated, 0) -", "-", SEATED, "limited"),
    "passing a seat on": Guard(
        "journal.lifecycle.seats", "position LIMIT 1", "position LIMIT 0", "no_step_waits_for_a_free_seat", "limited"
    ),
    "a withdrawn read keeps its seat": Guard(
        "journal.lifecycle.withdrawals", " or (step.seated and under_way)", "", SEATED, "limited"
    ),
    "leaving a seat": Guard(
        "journal.lifecycle.moves", "if step.seated and not (", "if False and not (", "no_seat_is_leaked", "limited"
    ),
    "counting starts": Guard(
        "journal.lifecycle.rates", "<= {{now}} - lasts", "<= {{now}}", "a_rate_is_never_exceeded", "limited"
    ),
    "a fork refuses to repeat": Guard(
        "journal.lifecycle.forks", "if again and not repeat_effects:", "if False:", TWICE, "forked"
    ),
    "a retry asks about an unsure call": Guard(
        "journal.lifecycle.take_ups",
        "row.unsure = bool(step.unsure or business_keys.happened(step))",
        "pass",
        TWICE,
        "retried",
    ),
    "a retry goes on with the same child": Guard(
        "journal.lifecycle.take_ups", "command.kind in (Kind.CHILD, Kind.RELEASE)", "False", TWICE, "retried"
    ),
    "a delayed start": Guard("journal.lifecycle.runs", "if not new.delay:", "if True:", "no_run_starts_early"),
    "a timer's due time": Guard(
        "journal.lifecycle.new_steps", "due_in = command.delay", "due_in = 0", "no_timer_fires_early", "timers"
    ),
    "catching up on ticks": Guard(
        "journal.schedules.ticks", "MOST_CAUGHT_UP if catches_up else 1", "1", "each_tick_fires_once"
    ),
    "pruning only what has ended": Guard("journal.pruning", " AND ended_at <= :before", "", "nothing_open_is_pruned"),
    "an agent's repeated call": Guard(
        "agents.earlier_calls",
        "is None:\n            return future",
        "is None:\n            return None",
        TWICE,
        "agent_pays",
    ),
    "holding an agent's second call": Guard(
        "agents.tool_calls",
        "if again and command.standby",
        "if False and command.standby",
        "an_agents_second_call_needs_approval",
        "agent_pays",
    ),
    "reserving before a model call": Guard(
        "kernel.budgets.bookkeeper", "account.free()", "account.left()", CAPPED, "budgeted"
    ),
    "a budgeted call is not run again": Guard("agents.retries", "reruns=False", "reruns=True", COVERED, "budgeted"),
    "charging a call with no usage": Guard(
        "agents.retries", "reservation.charge(None)", "reservation.release()", COVERED, "budgeted"
    ),
    "carrying the spend on": Guard("kernel.budgets.bookkeeper", "account.resume(carried)", "pass", CAPPED, "budgeted"),
    "a child asks its parent for room": Guard(
        "kernel.budgets.bookkeeper", "if self.shared:", "if False:", CAPPED, "shared_budget"
    ),
    "charging a terminated child": Guard(
        "kernel.budgets.bookkeeper", "reservation.charge(None)", "reservation.close(Spend())", COVERED, "shared_budget"
    ),
    "each approver is another person": Guard(
        "kernel.decisions", ".casefold().split())", ".split())", QUORUM, "committee"
    ),
    "an edit voids approvals": Guard("journal.lifecycle.approvals", "tally.void()", "pass", QUORUM, "committee"),
    "asking the rule again": Guard(
        "journal.lifecycle.approvals", "None if recounts else tally.approvers", "tally.approvers", QUORUM, "committee"
    ),
    "deciding what was seen": Guard(
        "journal.lifecycle.approvals", "if self.decision.revision not in (", "if None not in (", QUORUM, "committee"
    ),
    "due until reviewed": Guard(
        "journal.lifecycle.advances", " OR has_reviews)", ")", "a_review_is_never_forgotten", "committee"
    ),
    "one open turn at a time": Guard("sessions.store", "if session.open_run is None:", "if True:", WHOLE, "turns"),
    "a turn ends once": Guard(
        "sessions.store",
        " AND open_run = :run AND open_seed = :seed AND open_turn = :turn",
        "",
        WHOLE,
        "turns",
    ),
    "a turn's history is in order": Guard(
        "agents.transcript",
        "in reversed(sessions.history(",
        "in list(sessions.history(",
        "a_turn_is_sent_every_turn_before_it",
        "turns",
    ),
    "keeping an unfinished turn": Guard(
        "agents.sessions",
        "if answer is None and not with_calls:",
        "if answer is None:",
        "a_turn_that_called_a_tool_is_kept",
        "turns",
    ),
    "passing on a termination": Guard(
        "journal.lifecycle.stops",
        "_terminate if terminates",
        "_cancel if terminates",
        "a_terminated_parent_leaves_no_child_running",
        "stubborn",
    ),
    "a child that someone else cancels has failed": Guard(
        "journal.lifecycle.children",
        "RunStatus.CANCELLED and step.withdrawn",
        "RunStatus.CANCELLED",
        "a_parent_hears_how_its_child_ended",
        "nested",
    ),
}
