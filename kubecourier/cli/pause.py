"""`kubecourier pause`."""

import click

from kubecourier.cli import arguments, terminal
from kubecourier.cli.running import with_trigger
from kubecourier.operations import controls
from kubecourier.operations.store import Store, Trigger


@click.command("pause")
@arguments.trigger()
@with_trigger
async def command(store: Store, trigger: Trigger) -> None:
    """Keep collecting a trigger's events, and deliver them later.

    Requests in flight finish, and replays wait too. The pause is stored in NATS, so neither a
    restart nor GitOps undoes it.

    \b
    Example:
      kubecourier pause shop/podwatch
    """
    state = "is paused" if await controls.set_paused(trigger, True) else "was paused already"
    terminal.say(f"{trigger} {state}. Its events wait for `kubecourier resume {trigger}`.")
