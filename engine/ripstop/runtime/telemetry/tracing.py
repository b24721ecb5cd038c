"""Whether this process traces. Until it sets up an OpenTelemetry SDK, nothing of OpenTelemetry is imported."""

import logging
import os
import sys
from collections.abc import Callable
from typing import Any

from ripstop.errors import UsageError
from ripstop.journal.db.transactions import Journal
from ripstop.journal.records import Claim, News, Outcome
from ripstop.kernel.states import ENDED
from ripstop.redaction import redact

_EXPORT_VARIABLES = ("OTEL_EXPORTER_OTLP_ENDPOINT", "OTEL_EXPORTER_OTLP_TRACES_ENDPOINT", "OTEL_TRACES_EXPORTER")
log = logging.getLogger("ripstop.tracing")


def _provider() -> Any:
    if not hasattr(api := sys.modules.get("opentelemetry.trace"), "get_tracer_provider") or api is None:
        return None
    provider = api.get_tracer_provider()
    return None if isinstance(provider, (api.ProxyTracerProvider, api.NoOpTracerProvider)) else provider


def current_traceparent() -> str | None:
    """The caller's span, to be the parent of a run that it starts."""
    if "opentelemetry.trace" not in sys.modules:
        return None
    from ripstop.runtime.telemetry import spans

    return spans.current_traceparent()


def traced(journal: Journal, claim: Claim, attempt: Callable[[], Outcome]) -> Outcome:
    """Make the attempt, inside a span of its own if this process traces."""
    if (provider := _provider()) is None:
        return attempt()
    from ripstop.runtime.telemetry import spans

    return spans.around_attempt(provider, journal, claim, attempt)


def trace_endings(journal: Journal) -> None:
    """Have each run that ends through `journal` send its span."""
    tell = journal.tell

    def tell_and_trace(news: News) -> None:
        tell(news)
        for bulletin in news.bulletins:
            if bulletin.status in ENDED and (provider := _provider()) is not None:
                from ripstop.runtime.telemetry import spans

                try:
                    spans.send_run(provider, journal, bulletin.run)
                except Exception as error:  # the run has ended, whatever becomes of its span
                    log.warning("Could not trace run %r: %s", bulletin.run, redact(repr(error)))

    journal.tell = tell_and_trace


def export_by_environment() -> None:
    """Set up the SDK if the standard variables ask for an exporter, and the user's code has not set one up."""
    if _provider() is not None or not any(_variable(name) for name in _EXPORT_VARIABLES):
        return
    exporters = {name.strip() for name in (_variable("OTEL_TRACES_EXPORTER") or "otlp").split(",")} - {"none"}
    if not exporters or _variable("OTEL_SDK_DISABLED") == "true":
        return
    try:
        from opentelemetry import trace
        from opentelemetry.sdk.resources import OTELResourceDetector, Resource
        from opentelemetry.sdk.trace import TracerProvider
        from opentelemetry.sdk.trace.export import BatchSpanProcessor

        chosen = [_exporter(name) for name in exporters]
    except ImportError as missing:
        # A platform may set these variables for every process, so this is no reason to refuse work.
        log.warning("Traces are not exported (%s). Install: pip install 'ripstop[otel]'", missing)
        return
    resource = Resource.create({"service.name": "ripstop"}).merge(OTELResourceDetector().detect())
    provider = TracerProvider(resource=resource)
    for exporter in chosen:
        provider.add_span_processor(BatchSpanProcessor(exporter))
    trace.set_tracer_provider(provider)


def _exporter(name: str) -> Any:
    from importlib.metadata import entry_points

    if name == "otlp":
        protocol = _variable("OTEL_EXPORTER_OTLP_TRACES_PROTOCOL") or _variable("OTEL_EXPORTER_OTLP_PROTOCOL")
        name = "otlp_proto_grpc" if protocol == "grpc" else "otlp_proto_http"
    for entry in entry_points(group="opentelemetry_traces_exporter", name=name):
        return entry.load()()
    raise UsageError(
        f"The OTEL_* variables ask for the trace exporter {name!r}, which is not installed. "
        "Install its package, or use OTLP over http/protobuf, which 'ripstop[otel]' has."
    )


def _variable(name: str) -> str:
    return os.environ.get(name, "").strip().lower()
