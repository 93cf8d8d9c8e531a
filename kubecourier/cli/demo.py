"""`kubecourier demo`."""

import sys
from pathlib import Path

import click

from kubecourier.cli import options


# These flags read no variable: what a shell has set is meant for a real cluster.
@click.command("demo")
@click.option("--stay", is_flag=True, help="Keep the servers running, and print how to reach them.")
@click.option(
    "--context",
    help="Use the cluster of this kubeconfig context, in a temporary namespace. Default: start a"
    " local API server.",
)
@click.option("--kubeconfig", type=options.FILE, help="The kubeconfig that has the --context.")
@click.option(
    "--endpoints", type=options.FILE, help="With --stay, give the relay this endpoints file."
)
def command(
    stay: bool, context: str | None, kubeconfig: Path | None, endpoints: Path | None
) -> None:
    """Run kubecourier on this machine, and watch it survive failures.

    The demo changes pods while the function is down, and kills the relay and the bridge. It exits
    with 0 only if every event still arrives. The first run downloads the servers that it needs.

    \b
    Examples:
      kubecourier demo
      kubecourier demo --stay
      kubecourier demo --stay --endpoints endpoints.yaml
      kubecourier demo --context kind-kind
    """
    if context == "" or (kubeconfig and not context):
        raise click.UsageError(
            "name the cluster with --context: `kubectl config get-contexts` lists them"
        )
    if endpoints and not stay:
        raise click.UsageError("--endpoints is for triggers of your own: add --stay")
    if sys.platform == "win32":
        raise click.ClickException("The demo needs Linux or macOS. On Windows, run it in WSL.")

    import asyncio

    from kubecourier.demo import board
    from kubecourier.demo.screen import Screen
    from kubecourier.demo.show import Output, Show
    from kubecourier.sandbox.errors import SandboxError

    console = Output()
    screen = board.Board(console) if board.fits(console) else Screen(console)
    show = Show(screen, stay=stay, kubeconfig=kubeconfig, context=context, endpoints=endpoints)
    try:
        sys.exit(asyncio.run(show.run()))
    except SandboxError as error:
        raise click.ClickException(str(error)) from None
