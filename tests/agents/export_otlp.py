"""Exports to a daemon with the OpenTelemetry SDK. Usage: export_otlp.py URL"""

import sys
import urllib.request
from collections.abc import Iterator
from contextlib import contextmanager

from opentelemetry.exporter.otlp.proto.http import Compression
from opentelemetry.exporter.otlp.proto.http.metric_exporter import OTLPMetricExporter
from opentelemetry.metrics import Meter
from opentelemetry.proto.collector.metrics.v1.metrics_service_pb2 import (
    ExportMetricsServiceRequest,
    ExportMetricsServiceResponse,
)
from opentelemetry.sdk.metrics import Counter, Histogram, MeterProvider
from opentelemetry.sdk.metrics.export import AggregationTemporality, PeriodicExportingMetricReader
from opentelemetry.sdk.metrics.view import ExponentialBucketHistogramAggregation
from opentelemetry.sdk.resources import Resource


@contextmanager
def service(exporter: OTLPMetricExporter) -> Iterator[tuple[MeterProvider, Meter]]:
    """One run of a service, which exports as it ends."""
    resource = Resource.create({"service.name": "cart", "service.namespace": "shop"})
    provider = MeterProvider([PeriodicExportingMetricReader(exporter)], resource)
    yield provider, provider.get_meter("test")
    provider.shutdown()


def check_partial_success(url: str) -> None:
    """The SDK hides the reply, so this reads one with the SDK's own messages."""
    request = ExportMetricsServiceRequest()
    metric = request.resource_metrics.add().scope_metrics.add().metrics.add(name="sizes")
    metric.exponential_histogram.data_points.add(count=1)
    headers = {"Content-Type": "application/x-protobuf"}
    with urllib.request.urlopen(urllib.request.Request(url, request.SerializeToString(), headers)) as reply:
        partial = ExportMetricsServiceResponse.FromString(reply.read()).partial_success
    assert partial.rejected_data_points == 1 and "sizes" in partial.error_message, partial


def main(url: str) -> None:
    for temporality in AggregationTemporality.CUMULATIVE, AggregationTemporality.DELTA:
        with service(OTLPMetricExporter(url, preferred_temporality={Counter: temporality})) as (provider, meter):
            sent = meter.create_counter("sent", unit="By")
            sent.add(5, {"http.route": "/pay", "code": 200, "cached": True})
            provider.force_flush()
            sent.add(7, {"http.route": "/pay", "code": 200, "cached": True})

    with service(OTLPMetricExporter(url, compression=Compression.Gzip)) as (_, meter):
        meter.create_up_down_counter("queue.depth", unit="{job}").add(-3)
        meter.create_gauge("room.heat", unit="Cel").set(21.5)
        wait = meter.create_histogram("wait", unit="s", explicit_bucket_boundaries_advisory=[0.5, 2])
        for seconds in 0.25, 1.0, 4.0:
            wait.record(seconds)

    exponential = OTLPMetricExporter(url, preferred_aggregation={Histogram: ExponentialBucketHistogramAggregation()})
    with service(exponential) as (_, meter):
        size = meter.create_histogram("size", unit="By")
        for count in 0, 2, 2, 1024:
            size.record(count)

    check_partial_success(url)


if __name__ == "__main__":
    main(sys.argv[1])
