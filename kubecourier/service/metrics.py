"""Prometheus series that belong to one trigger, and go when it does."""

from typing import TypeVar

import prometheus_client
from prometheus_client.metrics import MetricWrapperBase

from kubecourier.schemas.triggers import Ref

M = TypeVar("M", bound=MetricWrapperBase)

LABELS = ("namespace", "trigger")

# A `_created` twin would double every counter's series.
prometheus_client.disable_created_metrics()  # type: ignore[no-untyped-call]


class Series:
    def __init__(self, trigger: Ref) -> None:
        self._labels = (trigger.namespace, trigger.name)
        self._made: list[tuple[MetricWrapperBase, tuple[str, ...]]] = []

    def of(self, metric: M, *more_labels: str) -> M:
        labels = self._labels + more_labels
        self._made.append((metric, labels))
        return metric.labels(*labels)

    def remove(self) -> None:
        for metric, labels in self._made:
            metric.remove(*labels)
