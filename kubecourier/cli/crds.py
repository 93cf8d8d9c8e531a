"""`kubecourier crds`: what a cluster needs before it can hold WatchTriggers."""

from importlib import resources

import click


@click.command("crds")
def command() -> None:
    """Print the WatchTrigger CRD and the admission policies as YAML.

    The policies refuse a trigger on objects that its author may not read.

    \b
    Example:
      kubecourier crds | kubectl apply --server-side -f -
    """
    folder = resources.files("kubecourier.schemas")
    documents = [(folder / name).read_text("utf-8") for name in ("crd.yaml", "admission.yaml")]
    click.echo("---\n".join(documents), nl=False)
