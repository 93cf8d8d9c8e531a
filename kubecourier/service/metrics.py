"""Prometheus series that belong to one trigger, and go when it does."""

from collections import Counter
from typing import TypeAlias, TypeVar

import prometheus_client
from prometheus_client.metrics import MetricWrapperBase

from kubecourier.schemas.triggers import Ref

M = TypeVar("M", bound=MetricWrapperBase)

LABELS = ("namespace", "trigger")

# A `_created` twin would double every counter's series.
prometheus_client.disable_created_metrics()  # type: ignore[no-untyped-call]


_Key: TypeAlias = tuple[MetricWrapperBase, tuple[str, ...]]

# A trigger and its successor of the same name overlap for a moment, and share their series.
_users: Counter[_Key] = Counter()


class Series:
    def __init__(self, trigger: Ref) -> None:
        self._labels = (trigger.namespace, trigger.name)
        self._made: set[_Key] = set()

    def of(self, metric: M, *more_labels: str) -> M:
        labels = self._labels + more_labels
        if (metric, labels) not in self._made:
            self._made.add((metric, labels))
            _users[metric, labels] += 1
        return metric.labels(*labels)

    def remove(self) -> None:
        while self._made:
            metric, labels = key = self._made.pop()
            _users[key] -= 1
            if not _users[key]:
                del _users[key]
                metric.remove(*labels)
