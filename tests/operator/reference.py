"""Writes the commands' own help into docs/commands.md: `python -m tests.operator.reference`."""

import inspect
from pathlib import Path

import click

from kubecourier.cli import arguments, main, options

PAGE = Path(__file__).parents[2] / "docs" / "commands.md"
MARK = "<!-- `python -m tests.operator.reference` writes the rest from the commands' help. -->\n"
SHARED = {
    "namespace": arguments.place_options,
    "Kubernetes": options.kube_options,
    "NATS": options.nats_options,
}


def commands(group=main.cli, path=""):
    context = click.Context(group)
    for name in list(group.commands) or group.list_commands(context):
        command = group.get_command(context, name)
        if isinstance(command, click.Group):
            yield from commands(command, f"{path}{name} ")
        else:
            yield path + name, command


def examples(command):
    _, _, block = inspect.cleandoc(command.help).partition("\b\n")
    return [line.strip() for line in block.splitlines()[1:]]


def rows(command):
    context = click.Context(command)
    records = filter(None, (param.get_help_record(context) for param in command.params))
    cells = [[cell.replace("|", "\\|") for cell in record] for record in records]
    return [f"| `{flag}` | {' '.join(meaning.split())} |" for flag, meaning in cells]


def table(lines):
    return "\n".join(["| flag | meaning |", "|---|---|", *lines]) if lines else ""


def updated():
    shared = {name: rows(click.command()(add(lambda: None))) for name, add in SHARED.items()}
    shared["namespace"] = [row for row in shared["namespace"] if row not in shared["Kubernetes"]]
    parts = ["## Shared flags"]
    for name, lines in shared.items():
        parts += [f"### {name[0].upper()}{name[1:]} flags", table(lines)]
    for name, command in commands():
        own = rows(command)
        groups = [group for group, lines in shared.items() if set(lines) <= set(own)]
        own = [row for row in own if not any(row in shared[group] for group in groups)]
        usage = " ".join(command.collect_usage_pieces(click.Context(command))[1:])
        links = ", ".join(f"[{group}](#{group.lower()}-flags)" for group in groups)
        parts += [
            f"## {name}",
            inspect.cleandoc(command.help).partition("\b")[0].strip(),
            "\n".join(["```sh", *examples(command), "```"]),
            table(own),
            " ".join(
                filter(
                    None, [usage and f"Arguments: `{usage}`.", links and f"Shared flags: {links}."]
                )
            ),
        ]
    return (
        PAGE.read_text().partition(MARK)[0]
        + "\n\n".join([MARK.strip(), *filter(None, parts)])
        + "\n"
    )


if __name__ == "__main__":
    PAGE.write_text(updated())
