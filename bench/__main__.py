"""`python -m bench`."""

import os
import pstats
import signal
import sys
from collections.abc import Iterator, Sequence
from contextlib import AsyncExitStack
from importlib.util import find_spec
from pathlib import Path

import aiohttp
import click
import uvloop

from bench import machine, plot, report, results
from bench.lab import Lab
from bench.results import BenchError, Result
from bench.scenarios import SCENARIOS
from kubecourier.sandbox.errors import SandboxError
from kubecourier.sandbox.kube import KubeError

ROOT = Path(__file__).parent.parent
OUTPUT = ROOT / "build" / "bench"
PAGE = ROOT / "docs" / "performance.md"
PROFILE_LINES = 25

LISTING = "\b\nScenarios:\n" + "\n".join(
    f"  {name:11}{scenario.run.__doc__}" for name, scenario in SCENARIOS.items()
)


@click.command(epilog=LISTING)
@click.argument("names", metavar="[SCENARIO]...", nargs=-1, type=click.Choice(list(SCENARIOS)))
@click.option(
    "--scale",
    type=click.FloatRange(0.001, 1),
    default=1,
    help="Shrink every size and duration, for a quick look. The targets are for 1.",
)
@click.option(
    "--runs",
    type=click.IntRange(1),
    help="Runs of each scenario. Default: 3 or 5 of those that compare speeds, else 1.",
)
@click.option(
    "--results",
    "path",
    type=click.Path(dir_okay=False, path_type=Path),
    help="Where results accumulate. Default: build/bench/scale-<scale>.json.",
)
@click.option(
    "--fission-bundle",
    type=click.Path(
        exists=True, dir_okay=False, executable=True, resolve_path=True, path_type=Path
    ),
    help="Fission's program. With it, drain, latency and loss measure its KubeWatcher too.",
)
@click.option("--profile", is_flag=True, help="Profile the bridge and the relay; save no results.")
@click.option("--show", is_flag=True, help="Run nothing; print the saved results.")
@click.option("--publish", is_flag=True, help="Run nothing; write the saved results into docs/.")
def main(
    names: Sequence[str],
    scale: float,
    runs: int | None,
    path: Path | None,
    fission_bundle: Path | None,
    profile: bool,
    show: bool,
    publish: bool,
) -> None:
    """Measure kubecourier on real local servers: the named scenarios, or all.

    Exits with 1 if a scenario fails or misses a target.
    """
    if sys.platform != "linux":
        raise click.ClickException("The benchmark needs Linux, for its servers and for /proc.")
    if not (find_spec("kopf") and find_spec("matplotlib")):
        raise click.ClickException("kopf or matplotlib is missing: `make bench` installs them.")
    if (show or publish) and (names or runs or profile or fission_bundle):
        raise click.UsageError("--show and --publish run nothing: run the scenarios first.")
    path = path or OUTPUT / f"scale-{scale:g}.json"
    try:
        saved = _load(path)
        if (show or publish) and not saved:
            raise BenchError(f"{path} holds no results: run some scenarios first")
        if publish:
            _publish(saved)
        elif show:
            click.echo(report.markdown(saved))
        else:
            chosen = [name for name in SCENARIOS if name in names or not names]
            # As after Ctrl-C, the servers' folders are then removed; they can hold gigabytes.
            signal.signal(signal.SIGTERM, lambda *_: signal.raise_signal(signal.SIGINT))
            lab = Lab(AsyncExitStack(), scale, fission_bundle)
            passed = uvloop.run(_run(lab, chosen, runs or (1 if profile else 0), path, profile))
            sys.exit(0 if passed else 1)
    except (BenchError, SandboxError) as error:
        raise click.ClickException(str(error)) from None


async def _run(lab: Lab, names: list[str], runs: int, path: Path, profile: bool) -> bool:
    found: dict[str, Result] = {}
    where = await machine.describe()
    async with lab.stack:
        if (load := os.getloadavg()[0]) > 1:
            lab.say(f"The load average is {load:.1f}. Figures from a busy machine mean little.")
        for name in names:
            lab.say(f"== {name}")
            lab.runs = runs or SCENARIOS[name].runs
            lab.profile = OUTPUT / name if profile else None
            result = await _attempt(name, lab)
            if result is None:
                continue
            result.scale = lab.scale
            result.conditions = f"{lab.runs} run{'s' * (lab.runs > 1)} {where}."
            found[name] = result
            if not profile:
                results.save(path, _load(path) | {name: result})
    if found and not profile:
        click.echo(report.markdown(found))
        plot.draw(_load(path), path.with_suffix(".svg"))
        click.echo(f"\nSaved in {path}", err=True)
    if failed := [name for name in names if name not in found]:
        click.echo(f"Failed, as shown above: {', '.join(failed)}", err=True)
    met = all(target.met for result in found.values() for target in result.targets)
    return not failed and (met or profile)


async def _attempt(name: str, lab: Lab) -> Result | None:
    """One scenario's failure should not cost the others their turn."""
    OUTPUT.mkdir(parents=True, exist_ok=True)
    for stale in _profiles(lab):
        stale.unlink()
    result = None
    try:
        result = await SCENARIOS[name].run(lab)
    except* (BenchError, SandboxError, KubeError, aiohttp.ClientError, TimeoutError) as group:
        for error in group.exceptions:
            cause = str(error) or type(error).__name__
            lab.say("\n".join([f"{name} failed: {cause}", *getattr(error, "__notes__", [])]))
    for file in _profiles(lab):
        pstats.Stats(str(file)).sort_stats("tottime").print_stats(PROFILE_LINES)
    return result


def _profiles(lab: Lab) -> Iterator[Path]:
    if lab.profile:
        yield from sorted(OUTPUT.glob(f"{lab.profile.name}-*.prof"))


def _load(path: Path) -> dict[str, Result]:
    saved = results.load(path)
    return {name: saved[name] for name in SCENARIOS if name in saved}


def _publish(saved: dict[str, Result]) -> None:
    if small := [name for name, result in saved.items() if result.scale != 1]:
        raise BenchError(f"{', '.join(small)} ran below full size: run again without --scale")
    plot.draw(saved, PAGE.with_suffix(".svg"))
    report.publish(PAGE, saved, list(SCENARIOS))
    click.echo(f"Wrote {', '.join(saved)} into {PAGE}", err=True)


if __name__ == "__main__":
    main()
