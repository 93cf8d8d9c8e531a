"""Reads what an OTLP exporter has sent to a recording server."""

from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest


def spans(collector):
    """Each span that has been received, with its service's name."""
    return [
        (attributes(batch.resource)["service.name"], span)
        for request in collector.received(path="/v1/traces")
        for batch in ExportTraceServiceRequest.FromString(request.body).resource_spans
        for scope in batch.scope_spans
        for span in scope.spans
    ]


def attributes(owner):
    return {pair.key: pair.value.string_value or pair.value.int_value for pair in owner.attributes}
