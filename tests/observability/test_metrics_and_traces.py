"""Metrics and traces tell the truth, and docs/observability.md tells the truth about them."""

import re
import subprocess
import time
from pathlib import Path

import pytest
from opentelemetry.proto.trace.v1.trace_pb2 import Span, Status
from prometheus_client.parser import text_string_to_metric_families

from kubecourier.sandbox import manifests
from kubecourier.sandbox.binaries import ensure
from kubecourier.sandbox.manifests import fission_trigger
from tests.harness.manifests import config_map, kube_service, labelled, path_of, series_of
from tests.observability.spans import attributes, spans
from tests.support import condition, eventually

PAGE = Path(__file__).parents[2] / "docs" / "observability.md"
PER_TRIGGER = {"namespace", "trigger"}


async def reads(service, trigger, **expected):
    """Waits until the trigger's series hold these values. A dict is by the third label's value."""
    __tracebackhide__ = True

    async def check():
        found = {}
        for sample in (await service.metrics()).samples:
            name = sample.name.removeprefix("kubecourier_")
            if name in expected and series_of(trigger).items() <= sample.labels.items():
                if further := sample.labels.keys() - PER_TRIGGER:
                    found.setdefault(name, {})[sample.labels[further.pop()]] = sample.value
                else:
                    found[name] = sample.value
        assert found == expected
        return True

    await eventually(check, interval=0.2)


async def value(service, trigger, name):
    return (await service.metrics()).value(f"kubecourier_{name}", **series_of(trigger))


async def has_series(service, trigger):
    samples = (await service.metrics()).samples
    return any(series_of(trigger).items() <= sample.labels.items() for sample in samples)


@pytest.fixture
async def filtered(courier, kube, namespace):
    """A WatchTrigger that has met an event of each fate, so that every metric has a series."""
    spec = {
        "resource": "configmaps",
        "when": "object.data.send == 'yes'",
        "target": {"function": {"name": "filtered"}},
        "delivery": {"cooldown": {"for": "1h"}},
    }
    manifest = manifests.manifest("kubecourier.io/v1", "WatchTrigger", namespace, "filtered")
    trigger = await kube.create(manifest | {"spec": spec})
    await condition(kube, trigger)
    await kube.create(config_map(namespace, "no-such-key"))
    sent = await kube.create(config_map(namespace, "sent", {"send": "yes"}))
    await kube.patch(sent, labelled(within="the-cooldown"))
    await reads(courier.bridge, trigger, when_errors_total=1)
    await reads(courier.relay, trigger, events_delivered_total=1, events_skipped_total=1)
    return trigger


async def test_promtool_and_the_reference_agree_with_the_metrics(courier, filtered):
    promtool = (await ensure("promtool"))["promtool"]
    for service in (courier.bridge, courier.relay):
        _, text = await service.get("/metrics")
        checked = subprocess.run(  # noqa: ASYNC221 (nothing else needs the loop meanwhile)
            [promtool, "check", "metrics"], input=text, capture_output=True, text=True
        )
        assert (checked.returncode, checked.stdout + checked.stderr) == (0, "")

        served = {
            family.name + "_total" * (family.type == "counter"): (
                family.type,
                family.samples[0].labels.keys() - {"le"},
            )
            for family in text_string_to_metric_families(text)
            if family.name.startswith("kubecourier_")
        }
        assert served == documented("Both services") | documented(f"The {service.name}")


def documented(heading):
    section = PAGE.read_text().partition(f"### {heading}\n")[2].partition("\n#")[0]
    rows = re.findall(r"^\| `(kubecourier_\w+)` \| (\w+) \|([^|]*)\|", section, re.MULTILINE)
    return {
        name: (type, {*re.findall(r"`(\w+)`", labels), *(PER_TRIGGER if "T" in labels else ())})
        for name, type, labels in rows
    }


def test_the_page_names_no_other_metric():
    known = documented("Both services") | documented("The bridge") | documented("The relay")
    named = re.findall(r"kubecourier_\w+", PAGE.read_text())
    assert {name.removesuffix("_bucket") for name in named} == known.keys()


async def test_the_values_follow_a_failure_and_its_end(courier, kube, namespace):
    bridge, relay = courier.bridge, courier.relay
    trigger = await courier.add(fission_trigger(namespace, "t", type="Service"))
    answers = {"busy": [503], "bad": [400], "stuck": [500] * 1000}
    courier.router.behave(lambda r: (answers.get(r.name) or [200]).pop(), path=path_of(trigger))
    began = time.time()
    await kube.delete(await kube.create(kube_service(namespace, "fine")))
    for name in answers:
        last = await kube.create(kube_service(namespace, name))
    await kube.patch(last, labelled(step="2"))

    stored = {"ADDED": 4, "MODIFIED": 1, "DELETED": 1}
    await reads(bridge, trigger, events_stored_total=stored, trigger_ready=1, relists_total=0)
    stored_by = time.time()
    await reads(relay, trigger, events_delivered_total=3, dead_letters=1, paused=0)
    await reads(relay, trigger, backlog_events=2, held_objects=1)

    async def aged():
        age = await value(relay, trigger, "backlog_age_seconds")
        assert 0.5 < age < time.time() - began
        return True

    await eventually(aged, interval=0.2)
    held_for = time.time() - stored_by
    answers["stuck"].clear()
    await reads(relay, trigger, events_delivered_total=5, delivery_latency_seconds_count=5)
    await reads(relay, trigger, backlog_events=0, backlog_age_seconds=0, held_objects=0)
    requests = courier.sent(trigger)
    failed = sum(request.status == 500 for request in requests)
    outcomes = {"delivered": 5, "unavailable": 1, "refused": 1, "failed": failed}
    await reads(relay, trigger, attempts_total=outcomes, dead_letters=1)
    latency = await value(relay, trigger, "delivery_latency_seconds_sum")
    assert 2 * held_for < latency < 5 * (time.time() - began)

    async def measured():
        bodies = sum({r.headers["X-Courier-Event-Id"]: len(r.body) for r in requests}.values())
        assert bodies <= await value(bridge, trigger, "log_bytes") < 4 * bodies
        return True

    await eventually(measured, interval=0.2)
    metrics = await bridge.metrics()
    assert metrics.value("kubecourier_log_limit_bytes") == 2**30
    assert metrics.value("kubecourier_ready") == metrics.value("kubecourier_watches") == 1


async def test_a_deleted_triggers_series_go_and_others_stay(courier, kube, namespace, filtered):
    broken = await kube.create(fission_trigger(namespace, "broken", weights={"A": 1}))
    kept = await courier.add(fission_trigger(namespace, "kept"))
    await reads(courier.bridge, broken, trigger_ready=0)
    await reads(courier.relay, kept, backlog_events=0)

    for trigger in (filtered, broken):
        await kube.delete(trigger)
    for service in (courier.bridge, courier.relay):

        async def gone(service=service):
            return not await has_series(service, filtered) and not await has_series(service, broken)

        await eventually(gone, interval=0.2)
        assert await has_series(service, kept)


async def test_one_trace_spans_both_services(courier, kube, namespace, collector):
    trigger = await courier.add(fission_trigger(namespace, "t"))
    answers = [500]
    courier.router.behave(lambda _: answers.pop() if answers else 200, path=path_of(trigger))
    await kube.patch(await kube.create(manifests.pod(namespace, "web")), labelled(step="2"))

    requests = await courier.calls(trigger, 3)
    failed, retried, next_event = (r.headers["traceparent"].split("-")[1:3] for r in requests)
    assert failed[0] == retried[0] != next_event[0]

    def whole_trace():
        found = [entry for entry in spans(collector) if entry[1].trace_id.hex() == failed[0]]
        return len(found) == 3 and sorted(found, key=lambda entry: entry[1].start_time_unix_nano)

    services, (store, *attempts) = zip(*await eventually(whole_trace), strict=True)
    assert services == ("kubecourier-bridge", "kubecourier-relay", "kubecourier-relay")
    assert (store.kind, store.parent_span_id) == (Span.SPAN_KIND_PRODUCER, b"")
    assert [span.span_id.hex() for span in attempts] == [failed[1], retried[1]]
    assert [span.parent_span_id for span in attempts] == [store.span_id] * 2
    assert [span.status.code == Status.STATUS_CODE_ERROR for span in attempts] == [True, False]
    page = PAGE.read_text()
    for span in (store, *attempts):
        assert attributes(span)["kubecourier.trigger"] == f"{namespace}/t"
        assert f"`{span.name}`" in page
        assert [name for name in attributes(span) if f"`{name}`" not in page] == []
