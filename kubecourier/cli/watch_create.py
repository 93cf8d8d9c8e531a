"""`kubecourier watch create`."""

from typing import Any, get_args

import click
import yaml

from kubecourier.cli import arguments, kube, terminal
from kubecourier.cli.arguments import TEXT, Place, place_options
from kubecourier.cli.options import Parsed
from kubecourier.cli.running import run
from kubecourier.kube.api import ApiError
from kubecourier.operations import cluster, resources
from kubecourier.operations.drafts import Draft, parse_selector
from kubecourier.operations.errors import OperationError
from kubecourier.operations.resources import Served
from kubecourier.schemas.kinds import KINDS
from kubecourier.schemas.triggers import MAX_CONCURRENCY, Format, Manifest
from kubecourier.schemas.units import parse_duration


def _duration(text: str) -> str:
    parse_duration(text)
    return text.strip()


_DURATION = Parsed("duration", _duration)
_SELECTOR = Parsed("selector", lambda text: parse_selector(arguments.filled(text)))
KIND = click.Choice(list(KINDS), case_sensitive=False)


@click.command("create")
@click.option("--name", type=arguments.TRIGGER, metavar="NAME", help="Default: a generated one.")
@click.option(
    "--type",
    default="pod",
    show_default=True,
    help="What to watch, as kubectl names it: deploy, Deployment, deployments.apps.",
)
@click.option("--group", help="Its API group, where several have that name.")
@click.option("--version", default="", help="Its API version. Default: the preferred one.")
@click.option("--watch-namespace", type=TEXT, help="Watch this namespace, not the trigger's own.")
@arguments.all_namespaces("Watch all namespaces.")
@click.option("--namespace-selector", type=_SELECTOR, help="Watch the namespaces with such labels.")
@click.option("-l", "--selector", "--labels", type=_SELECTOR, help="Labels, as for kubectl.")
@click.option("--field-selector", type=TEXT, help="Fields, as for kubectl.")
@click.option("--omit", multiple=True, metavar="PATH", help="Do not store this field. Repeatable.")
@click.option(
    "--existing",
    type=click.Choice(["send", "skip"]),
    help="Whether objects older than the trigger come as ADDED. Default: send.",
)
@arguments.event_types("--events", "events", "Store only this type")
@click.option(
    "--on-change",
    multiple=True,
    metavar="PATH",
    help="Store a MODIFIED only if such a field changed. Repeatable.",
)
@click.option("--when", type=TEXT, metavar="CEL", help="Store only events of which this holds.")
@click.option(
    "--while",
    "condition",
    type=TEXT,
    metavar="CEL",
    help="Send ADDED when this begins to hold of an object, and DELETED when it ends.",
)
@click.option("--for", "hold_for", type=_DURATION, help="How long it must hold before ADDED.")
@click.option("--keep-for", type=_DURATION, help="How long it must be false before DELETED.")
@click.option("--sync", is_flag=True, help="Number the requests, and end each sync with SYNCED.")
@click.option("--suspend", is_flag=True, help="Store events, but deliver none yet.")
@click.option("--function", type=TEXT, metavar="NAME", help="The Fission function to call.")
@click.option(
    "--alias",
    type=TEXT,
    metavar="NAME",
    help="An alias of that function. Needs a Fission later than 1.27.0.",
)
@click.option(
    "--function-version",
    type=TEXT,
    metavar="NAME",
    help="A version of that function. Needs a Fission later than 1.27.0.",
)
@click.option("--endpoint", type=TEXT, metavar="NAME", help="One of the relay's, instead.")
@click.option("--format", type=click.Choice(get_args(Format)), help="The body. Default: object.")
@click.option("--message", type=TEXT, metavar="CEL", help="The text, with --format chat.")
@click.option("--concurrency", type=click.IntRange(1, MAX_CONCURRENCY), help="Requests at once.")
@click.option("--rate-per-second", type=float, help="The most requests a second.")
@click.option("--timeout", type=_DURATION, help="How long a request may take.")
@click.option("--retry-for", type=_DURATION, help="How long an object may fail.")
@click.option("--latest-only", is_flag=True, help="Skip a MODIFIED once a newer one waits.")
@click.option("--debounce", type=_DURATION, help="The same, after the object has been this quiet.")
@click.option("--cooldown", type=_DURATION, help="At most one request per key in this time.")
@click.option("--cooldown-key", type=TEXT, metavar="CEL", help="That key. Default: the object.")
@click.option("--kind", type=KIND, help="Make this kind of trigger, or none.")
@click.option("--dry-run", is_flag=True, help="Have it checked, but create nothing.")
@arguments.output("text", "yaml", "json", help="yaml and json print the manifest.")
@place_options
def command(
    place: Place,
    type: str,
    group: str | None,
    version: str,
    everywhere: bool,
    kind: str | None,
    dry_run: bool,
    output: str,
    **flags: Any,
) -> None:
    """Make a trigger.

    It is a KubernetesWatchTrigger where Fission's kind is installed and can express the flags, and
    else a WatchTrigger. Without --function or --endpoint its events are only stored.

    \b
    Examples:
      kubecourier watch create --name podwatch --function pod-logger --type pod --ns default
      kubecourier watch create --name rollouts --type deploy --on-change spec --function audit
      kubecourier watch create --while "object.status.phase == 'Pending'" --for 10m --function page
      kubecourier watch create --name web -l app=web --function log --dry-run -o yaml
    """
    if everywhere and flags["watch_namespace"]:
        raise click.UsageError("give either -A or --watch-namespace")
    if flags["namespace_selector"] and (everywhere or flags["watch_namespace"]):
        raise click.UsageError("--namespace-selector takes the place of -A and --watch-namespace")
    if everywhere:
        flags["watch_namespace"] = "*"
    asked = flags.pop("name")

    def drafts(resource: Served) -> list[Manifest]:
        namespace, name = place.qualify(asked).split("/") if asked else (place.namespace, None)
        return Draft(name=name, **flags).manifests(namespace, resource, KINDS.get(kind or ""))

    async def create() -> Manifest:
        async with kube.connect(place) as api:
            resource = resources.resolve(type, group, version, await resources.watchable(api))
            created = await cluster.create(api, drafts(resource), dry_run=dry_run)
        if not resource.kind:
            terminal.warn(
                f"the cluster has no {resource.plural}.{resource.group} yet. If that is the "
                "plural, the trigger starts once its CRD is installed"
            )
        return created

    async def work() -> None:
        try:
            manifest = await create()
        except (kube.NoCluster, ApiError) as error:
            if not dry_run or (isinstance(error, ApiError) and error.status):
                raise
            manifest = drafts(_guess(type, group, version, error))[0]
            terminal.warn(f"no cluster has checked this trigger: {error}")
        _print(manifest, output, dry_run)

    run(work())


def _guess(type: str, group: str | None, version: str, trouble: Exception) -> Served:
    try:
        return resources.resolve(type, group, version, resources.FISSION_TYPES)
    except OperationError:
        raise OperationError(f"only a cluster can say what {type} is, but {trouble}") from None


def _print(manifest: Manifest, output: str, dry_run: bool) -> None:
    name = cluster.name_of(manifest)
    if output == "yaml":
        click.echo(yaml.safe_dump(manifest, sort_keys=False), nl=False)
    elif output == "json":
        click.echo(terminal.as_json(manifest))
    elif dry_run:
        terminal.say(f"{manifest['kind']} {name} would be created.")
    else:
        terminal.say(f"{manifest['kind']} {name} is created.")
        terminal.say(f"`kubecourier watch wait {name}` returns once no change can be missed.")
