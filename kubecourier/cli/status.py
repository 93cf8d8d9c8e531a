"""`kubecourier status`."""

import asyncio
import sys
from collections.abc import Awaitable, Callable, Iterator

import click
from rich.console import Group, RenderableType
from rich.live import Live
from rich.text import Text

from kubecourier.broker.errors import BrokerError
from kubecourier.cli import arguments, terminal
from kubecourier.cli.arguments import Place
from kubecourier.cli.running import until_unread, with_store
from kubecourier.cli.terminal import age, count, table, text
from kubecourier.operations.diagnosis import DEAD_LETTERS, DELETED, NO_BRIDGE, WARNING, Finding
from kubecourier.operations.status import Status, TriggerStatus, gather
from kubecourier.operations.store import Store
from kubecourier.schemas.conditions import Reason

REFRESH = 1.5
_COLOURS: dict[str, str] = {
    Reason.DELIVERING: "green",
    Reason.NO_TARGET: "green",
    Reason.STARTING: "yellow",
    Reason.PAUSED: "yellow",
    DEAD_LETTERS: "yellow",
    WARNING: "yellow",
    DELETED: "dim",
}


@click.command("status")
@arguments.trigger(required=False)
@arguments.all_namespaces("Triggers of all namespaces, as without -n.")
@arguments.output("table", "json")
@click.option("-w", "--watch", is_flag=True, help="Keep it current. JSON comes a line at a time.")
@with_store
async def command(
    store: Store, place: Place, trigger: str | None, everywhere: bool, output: str, watch: bool
) -> None:
    """Show what waits, what fails and why, and the next step.

    Without TRIGGER it shows every trigger, or with -n those of one namespace. With TRIGGER it
    adds the held objects and the replays.

    \b
    Examples:
      kubecourier status
      kubecourier status shop/podwatch --watch
      kubecourier status -o json | jq '.triggers[] | select(.backlog > 0)'
    """
    namespace = None if everywhere else place.given

    async def look() -> Status:
        if trigger:
            return await gather(store, [await store.find(place.qualify(trigger))])
        triggers = store.triggers().values()
        return await gather(store, [t for t in triggers if namespace in (None, t.ref.namespace)])

    def page(status: Status) -> Group:
        return Group(*(_detail(status) if trigger else _overview(status, namespace)))

    def print_json(status: Status) -> None:
        click.echo(terminal.as_json(status, indent=None if watch else 2))

    status = await look()
    if watch and output == "table" and sys.stdout.isatty():
        with Live(page(status), console=terminal.console()) as live:
            await _watch(store, look, lambda status: live.update(page(status)))
        return
    show = print_json if output == "json" else lambda status: terminal.show(page(status))
    show(status)
    if watch:
        await until_unread(_watch(store, look, show))


async def _watch(
    store: Store, look: Callable[[], Awaitable[Status]], show: Callable[[Status], None]
) -> None:
    warned = False
    while True:
        await asyncio.sleep(REFRESH)
        try:
            await store.catalog.load()
            show(await look())
            warned = False
        except BrokerError as error:
            if not warned:
                terminal.warn(f"{error}. What is shown is stale until it is back")
            warned = True


def _overview(status: Status, namespace: str | None) -> Iterator[RenderableType]:
    if status.triggers:
        yield table(
            ["TRIGGER", "STATE", "BACKLOG", "OLDEST", "HELD", "DEAD", "REPLAYS", "BRIDGE", "RELAY"],
            [
                (
                    each.trigger,
                    _state(each.state),
                    f"{each.backlog:,}",
                    age(each.backlog_age_seconds),
                    f"{each.held_objects:,}",
                    f"{each.dead_letters:,}",
                    len(each.replays),
                    each.owners.bridge,
                    each.owners.relay,
                )
                for each in status.triggers
            ],
        )
    elif not status.replicas:
        yield "No triggers are known, and no service answers: check --nats-url and --prefix."
    elif any(finding.reason == NO_BRIDGE for finding in status.findings):
        yield "No triggers are known until a bridge has seen them."
    else:
        where = f" in {namespace}" if namespace else ""
        yield f"No triggers are known{where}. `kubecourier watch create` makes one."
    if status.replicas:
        yield ""
        yield table(
            ["REPLICA", "ROLE", "RELEASE", "TRIGGERS", "STATE"],
            [
                (
                    each.name,
                    each.role,
                    each.release,
                    each.triggers,
                    text("ready", "green")
                    if each.ready
                    else text(each.trouble or "stopping", "red"),
                )
                for each in status.replicas
            ],
        )
    for finding in status.findings:
        yield from _finding(finding)
    said = {DELETED, *(finding.reason for finding in status.findings)}
    for each in status.triggers:
        for finding in each.findings:
            if finding.reason not in said:
                yield from _finding(finding, f"{each.trigger}: ")


def _detail(status: Status) -> Iterator[RenderableType]:
    [shown] = status.triggers
    oldest = f", the oldest {age(shown.backlog_age_seconds)} old" if shown.backlog else ""
    yield terminal.fields(
        {
            "Trigger": f"{shown.trigger} ({shown.kind})",
            "Watches": shown.resource,
            "Target": shown.target,
            "State": _state(shown.state),
            "Backlog": count(shown.backlog, "event") + oldest,
            "Held objects": f"{shown.held_objects:,}",
            "Dead letters": f"{shown.dead_letters:,}",
            "Bridge": shown.owners.bridge,
            "Relay": shown.owners.relay,
        }
    )
    yield from _held(shown)
    if shown.replays:
        yield ""
        yield table(
            ["REPLAY", "OF", "FINISHED", "TO"],
            [
                (r.id, r.source, f"{r.finished:,} of {r.total:,}", r.function or shown.target)
                for r in shown.replays
            ],
        )
    for finding in shown.findings:
        yield from _finding(finding)


def _held(shown: TriggerStatus) -> Iterator[RenderableType]:
    if not shown.held:
        return
    yield ""
    yield table(
        ["HELD OBJECT", "WAITING", "ATTEMPTS", "FAILING", "LAST ERROR"],
        [(h.object, h.waiting, h.attempts, age(h.failing_seconds), h.error) for h in shown.held],
    )
    if shown.held_objects > len(shown.held):
        yield text(f"and {shown.held_objects - len(shown.held):,} more", "dim")


def _finding(finding: Finding, about: str = "") -> Iterator[RenderableType]:
    yield ""
    yield Text.assemble(text(about, "bold"), _state(finding.reason))
    yield terminal.fields({"  Cause": finding.cause, "  Next": finding.next_step})


def _state(reason: str) -> Text:
    return text(reason, _COLOURS.get(reason, "red"))
