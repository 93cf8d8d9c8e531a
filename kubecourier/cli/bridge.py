"""`kubecourier bridge`."""

from typing import Any

import click

from kubecourier.cli import options
from kubecourier.cli.options import Parsed, at_least, setting
from kubecourier.schemas.units import parse_duration, parse_size


@click.command("bridge")
@setting(
    "--namespace",
    "namespaces",
    type=options.NAMESPACE,
    multiple=True,
    help="Read triggers only here; repeatable. Default: everywhere.",
)
@setting(
    "--trusted-namespace",
    "trusted",
    type=options.NAMESPACE,
    multiple=True,
    help="WatchTriggers here may look beyond their namespace; repeatable.",
)
@setting(
    "--kind",
    "kinds",
    type=click.Choice(["KubernetesWatchTrigger", "WatchTrigger"]),
    multiple=True,
    help="Read only triggers of this kind; repeatable. Default: both.",
)
@setting("--cluster-name", type=options.NAME, default="", help="Sent as X-Courier-Cluster.")
@setting(
    "--watch-timeout",
    type=Parsed("duration", at_least("1s", parse_duration)),
    default="120s",
    help="How long one watch lasts, and so how long a silent connection goes unnoticed.",
)
@setting(
    "--retention",
    type=options.DURATION,
    default="7d",
    help="How long delivered events stay, for replay.",
)
@setting(
    "--max-bytes",
    type=Parsed("size", at_least("16Ki", parse_size)),
    default="1Gi",
    help="The most that one trigger's events and dead letters may take.",
)
@setting(
    "--store-bytes",
    type=Parsed("size", at_least("1Mi", parse_size)),
    help="The room that all logs and dead letters may take together, counting one copy of each. "
    "Default: the NATS account's limit, if it has one.",
)
@setting(
    "--stream-replicas",
    type=click.IntRange(1, 5),
    default=1,
    help="Copies of each stream; 3 on a NATS cluster.",
)
@options.service_options(9180)
@options.kube_options
@options.nats_options
def command(log_format: Any, log_level: str, **flags: Any) -> None:
    """Watch what the triggers name, and store each change in NATS.

    Every flag also reads KUBECOURIER_<FLAG>, such as KUBECOURIER_NATS_URL.

    \b
    Examples:
      kubecourier bridge --nats-url nats://nats:4222
      kubecourier bridge --namespace shop --namespace ops --trusted-namespace ops
    """
    from kubecourier.bridge.service import serve
    from kubecourier.bridge.settings import Settings
    from kubecourier.service import logs, runtime

    logs.configure(log_format, log_level)
    try:
        runtime.run(serve(Settings(**flags)))
    except runtime.CannotStart as error:
        raise click.ClickException(str(error)) from None
