"""The `kubecourier` command. It imports only the subcommand that is run, so that it starts fast."""

from importlib import import_module

import click

from kubecourier import __version__

# Each is the `command` of the module of that name.
COMMANDS = {
    "Run": {
        "bridge": "Store Kubernetes changes in NATS.",
        "relay": "Deliver stored events over HTTP.",
        "demo": "Show the whole path on local servers.",
        "crds": "Print the CRD and admission policies.",
    },
}


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return [name for section in COMMANDS.values() for name in section]

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in self.list_commands(ctx):
            return None
        command: click.Command = import_module(f"kubecourier.cli.{cmd_name}").command
        return command

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        for title, section in COMMANDS.items():
            with formatter.section(title):
                formatter.write_dl(list(section.items()))


@click.group(
    cls=_Commands,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
@click.version_option(__version__, prog_name="kubecourier")
def cli() -> None:
    """Turn Kubernetes changes into function calls, and lose none of them."""


def main() -> None:
    cli(prog_name="kubecourier")
