"""OpenTelemetry, if it is installed and its standard variables ask for it.

A trace begins where the bridge stores an event, travels in the event's record, and goes on with
each attempt of the relay.
"""

import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass

from kubecourier import __version__
from kubecourier.service.logs import logger

_SWITCHES = ("EXPORTER_OTLP_ENDPOINT", "EXPORTER_OTLP_TRACES_ENDPOINT", "TRACES_EXPORTER")


@dataclass
class Traced:
    traceparent: str
    error: str = ""  # set it to mark the span as failed


class Tracer:
    def __init__(self, service: str) -> None:
        from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
        from opentelemetry.sdk.resources import OTELResourceDetector, Resource
        from opentelemetry.sdk.trace import TracerProvider
        from opentelemetry.sdk.trace.export import BatchSpanProcessor, ConsoleSpanExporter
        from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

        ours = Resource.create({"service.name": service, "service.version": __version__})
        provider = TracerProvider(resource=ours.merge(OTELResourceDetector().detect()))
        console = os.environ.get("OTEL_TRACES_EXPORTER") == "console"
        exporter = ConsoleSpanExporter() if console else OTLPSpanExporter()
        provider.add_span_processor(BatchSpanProcessor(exporter))
        self._tracer = provider.get_tracer("kubecourier", __version__)
        self._propagator = TraceContextTextMapPropagator()

    @contextmanager
    def span(
        self, name: str, attributes: Mapping[str, str | int], parent: str | None = None
    ) -> Iterator[Traced]:
        """Open a span: for storing an event if `parent` is None, and otherwise for a request."""
        from opentelemetry import trace

        context = self._propagator.extract({"traceparent": parent or ""})
        kind = trace.SpanKind.PRODUCER if parent is None else trace.SpanKind.CLIENT
        span = self._tracer.start_span(name, context, kind, attributes)
        carrier: dict[str, str] = {}
        self._propagator.inject(carrier, trace.set_span_in_context(span))
        traced = Traced(carrier.get("traceparent", ""))
        try:
            yield traced
        finally:
            if traced.error:
                span.set_status(trace.StatusCode.ERROR, traced.error)
            span.end()


def from_environment(service: str) -> Tracer | None:
    if (
        not any(os.environ.get(f"OTEL_{name}") for name in _SWITCHES)
        or os.environ.get("OTEL_TRACES_EXPORTER") == "none"
        or os.environ.get("OTEL_SDK_DISABLED", "").lower() == "true"
    ):
        return None
    if os.environ.get("OTEL_EXPORTER_OTLP_PROTOCOL", "http/protobuf") != "http/protobuf":
        logger.warning("traces are sent as http/protobuf: point the endpoint at that port, 4318")
    try:
        return Tracer(service)
    except ImportError:
        logger.warning("tracing is asked for but not installed: install kubecourier's otel extra")
        return None
