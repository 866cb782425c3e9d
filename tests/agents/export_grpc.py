"""Exports to a daemon with the OpenTelemetry SDK's gRPC exporter, which the usual variables set up.

Usage: export_grpc.py ROOM
"""

import sys

from opentelemetry.exporter.otlp.proto.grpc.metric_exporter import OTLPMetricExporter
from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.metrics.export import PeriodicExportingMetricReader

# Enough for a request that is larger than HTTP/2's window.
SENSORS = 1500


def main(room: str) -> None:
    provider = MeterProvider([PeriodicExportingMetricReader(OTLPMetricExporter())])
    heat = provider.get_meter("test").create_gauge("room.heat", unit="Cel")
    for sensor in range(SENSORS):
        heat.set(21.5, {"room": room, "sensor": sensor, "model": "m" * 200})
    provider.shutdown()


if __name__ == "__main__":
    main(sys.argv[1])
