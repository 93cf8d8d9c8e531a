"""`kubecourier completion`."""

import click
from click.shell_completion import BashComplete, FishComplete, ZshComplete

SHELLS = {shell.name: shell for shell in (BashComplete, ZshComplete, FishComplete)}


@click.command("completion")
@click.argument("shell", type=click.Choice(list(SHELLS)))
@click.pass_context
def command(ctx: click.Context, shell: str) -> None:
    """Print a script that gives your shell tab completion for commands, flags and triggers.

    \b
    Examples:
      source <(kubecourier completion bash)
      kubecourier completion fish > ~/.config/fish/completions/kubecourier.fish
    """
    root = ctx.find_root().command
    click.echo(SHELLS[shell](root, {}, "kubecourier", "_KUBECOURIER_COMPLETE").source())
