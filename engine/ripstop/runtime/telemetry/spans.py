"""The spans of runs and attempts. They hold names, counts and types of errors, and never a payload or a message.

A run's ids are derived from its row, so every worker finds the same ones and none has to store them.
"""

import copy
import hashlib
from collections.abc import Callable
from contextlib import suppress
from types import SimpleNamespace
from typing import Any

from opentelemetry import trace
from opentelemetry.context import Context
from opentelemetry.trace import NonRecordingSpan, Span, SpanContext, SpanKind, StatusCode, TraceFlags
from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

from ripstop.journal.db.transactions import Journal
from ripstop.journal.reads import telemetry
from ripstop.journal.records import Absent, Claim, Failed, Outcome, Succeeded, Unknown
from ripstop.journal.tables import RunRow
from ripstop.kernel import codec
from ripstop.kernel.records import Kind
from ripstop.kernel.states import RunStatus

_W3C = TraceContextTextMapPropagator()
_OUTCOMES = {Succeeded: "succeeded", Failed: "failed", Unknown: "in_doubt", Absent: "not_found"}


class _Place:
    """Where a run's span stands in its trace."""

    def __init__(self, tracer: Any, run: RunRow, origin: RunRow) -> None:
        self.submitter = _W3C.extract({"traceparent": origin.trace or ""}, Context())
        given = trace.get_current_span(self.submitter).get_span_context()
        self.trace_id = given.trace_id or _digest(16, origin.id, origin.created_at)
        self.flags = given.trace_flags if given.is_valid else _sample(tracer, self.trace_id)
        self.parent = self.submitter if run.parent_id is None else self.inside(run.parent_id)

    def span_id(self, run: str) -> int:
        return _digest(8, self.trace_id, run)

    def inside(self, run: str) -> Context:
        span = NonRecordingSpan(SpanContext(self.trace_id, self.span_id(run), True, self.flags))
        return trace.set_span_in_context(span, Context())


def _digest(size: int, *parts: object) -> int:
    return int.from_bytes(hashlib.sha256(ascii(parts).encode()).digest()[:size])


def _sample(tracer: Any, trace_id: int) -> TraceFlags:
    """The standard samplers go by the trace's id, so workers agree."""
    sampler = getattr(tracer, "sampler", None)
    kept = sampler is None or sampler.should_sample(Context(), trace_id, "run").decision.is_sampled()
    return TraceFlags(TraceFlags.SAMPLED if kept else TraceFlags.DEFAULT)


def current_traceparent() -> str | None:
    headers: dict[str, str] = {}
    _W3C.inject(headers)
    return headers.get("traceparent")


def send_run(provider: Any, journal: Journal, id: str) -> None:
    """The span of a run that has ended, dated by the journal."""
    run, origin = telemetry.run_and_origin(journal, id)
    tracer = copy.copy(provider.get_tracer("ripstop"))
    place = _Place(tracer, run, origin)
    # The API cannot give a span its ids, and the attempts already name these as their parent's.
    tracer.id_generator = SimpleNamespace(
        generate_trace_id=lambda: place.trace_id,
        generate_span_id=lambda: place.span_id(id),
        is_trace_id_random=lambda: False,
    )
    attributes = _of_run(run) | {"ripstop.status": run.status}
    span = tracer.start_span(
        f"run {run.workflow}", place.parent, attributes=attributes, start_time=int(run.created_at * 1e9)
    )
    if run.status == RunStatus.FAILED:
        span.set_status(StatusCode.ERROR)
    span.end(int((run.ended_at or run.created_at) * 1e9))


def around_attempt(provider: Any, journal: Journal, claim: Claim, attempt: Callable[[], Outcome]) -> Outcome:
    run, origin = telemetry.run_and_origin(journal, claim.run)
    tracer = provider.get_tracer("ripstop")
    name, kind = f"{claim.step.kind} {claim.step.name}", SpanKind.INTERNAL
    attributes = _of_run(run) | {"ripstop.step": claim.key, "ripstop.attempt": claim.step.attempt}
    if claim.step.kind == Kind.MODEL:
        name, kind = "chat", SpanKind.CLIENT
        attributes |= {"gen_ai.operation.name": "chat", "gen_ai.agent.name": claim.handler.rpartition(":")[0]}
    elif claim.step.kind == Kind.TOOL:
        name = f"execute_tool {claim.step.name}"
        attributes |= {"gen_ai.operation.name": "execute_tool", "gen_ai.tool.name": claim.step.name}
    parent = _Place(tracer, run, origin).inside(run.id)
    with tracer.start_as_current_span(
        name, parent, kind, attributes, record_exception=False, set_status_on_exception=False
    ) as span:
        outcome = attempt()
        if span.is_recording():
            with suppress(Exception):  # an outcome must reach the journal, whatever becomes of its span
                _describe(span, claim, outcome)
        return outcome


def _of_run(run: RunRow) -> dict[str, Any]:
    tenant = {"ripstop.tenant": run.tenant} if run.tenant else {}
    return {"ripstop.run": run.id, "ripstop.workflow": run.workflow, **tenant}


def _describe(span: Span, claim: Claim, outcome: Outcome) -> None:
    span.set_attribute("ripstop.outcome", _OUTCOMES.get(type(outcome), "not_started"))
    if isinstance(outcome, Failed | Unknown):
        span.set_attribute("error.type", codec.loads(outcome.error)["type"])
        span.set_status(StatusCode.ERROR)
    elif isinstance(outcome, Succeeded) and claim.step.kind == Kind.MODEL:
        _describe_reply(span, codec.loads(outcome.result))


def _describe_reply(span: Span, reply: dict[str, Any]) -> None:
    usage, reason = reply["usage"], reply.get("finish_reason")
    provider, slash, model = (reply.get("model") or "").partition("/")
    provider, model = (provider, model) if slash else ("", provider)
    known = {
        "gen_ai.provider.name": provider or None,
        "gen_ai.request.model": model or None,
        "gen_ai.response.finish_reasons": [reason] if reason else None,
        "gen_ai.usage.input_tokens": usage.get("input_tokens"),
        "gen_ai.usage.output_tokens": usage.get("output_tokens"),
        "ripstop.usage.tokens": usage.get("tokens"),
        "ripstop.usage.usd": None if usage.get("usd") is None else float(usage["usd"]),
    }
    span.set_attributes({name: value for name, value in known.items() if value is not None})
    if model:
        span.update_name(f"chat {model}")
