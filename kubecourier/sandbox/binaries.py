"""Finds the sandbox's programs, and installs pinned versions into the user's cache on first use.

`python -m kubecourier.sandbox.binaries NAME` prints a program's path.
"""

import asyncio
import hashlib
import io
import os
import platform
import shutil
import sys
import tarfile
import tempfile
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass
from pathlib import Path

import aiohttp
from rich.console import Console
from rich.progress import BarColumn, Progress, SpinnerColumn, TextColumn, TimeElapsedColumn

from kubecourier.sandbox.errors import SandboxError


@dataclass(frozen=True)
class Pin:
    package: str
    version: str
    from_debian: bool = False


# From conda-forge, except the two programs that it lacks.
PINS = {
    "etcd": Pin("etcd", "3.4.16"),
    "kube-apiserver": Pin("kubernetes-server", "1.34.3"),
    "kubectl": Pin("kubernetes-client", "1.34.3"),
    "nats-server": Pin("nats-server", "2.9.10", from_debian=True),
    "helm": Pin("kubernetes-helm", "3.19.0"),
    "promtool": Pin("prometheus", "2.42.0", from_debian=True),
    "actionlint": Pin("actionlint", "1.7.12"),
}
LINUX_ONLY = {"etcd", "kube-apiserver"}
# Where Debian's build cannot be had: the makers' repository, list of checksums and archive.
GITHUB = "https://github.com"
RELEASES = {
    "nats-server": (
        "nats-io/nats-server",
        "SHA256SUMS",
        "nats-server-v{version}-{system}-{machine}",
    ),
    "promtool": (
        "prometheus/prometheus",
        "sha256sums.txt",
        "prometheus-{version}.{system}-{machine}",
    ),
}


def cache_dir() -> Path:
    if override := os.environ.get("KUBECOURIER_CACHE"):
        return Path(override).absolute()
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "kubecourier"


def variable(name: str) -> str:
    """The environment variable that names a program to use in place of the pinned one."""
    return "KUBECOURIER_" + name.upper().replace("-", "_")


async def ensure(*names: str) -> dict[str, Path]:
    """Each program's path: from its variable, else PATH, else the cache, installed if need be."""
    paths = {name: _provided(name) or _cached(name) for name in names}
    missing = [name for name, path in paths.items() if not path.exists()]
    for name in missing:
        if sys.platform == "win32" or (name in LINUX_ONLY and sys.platform != "linux"):
            raise _unsupported(name)
    if missing:
        await _install_all(missing)
    return paths


def _provided(name: str) -> Path | None:
    if name not in PINS:
        raise SandboxError(f"The sandbox has no {name!r}. Choose from: {', '.join(PINS)}.")
    chosen = os.environ.get(variable(name))
    found = shutil.which(chosen or name)
    if chosen and not found:
        raise SandboxError(
            f"{variable(name)} is {chosen!r}, which is not an executable file. "
            f"Correct it, or unset it to use {name} {PINS[name].version}."
        )
    return Path(found).absolute() if found else None


def _cached(name: str) -> Path:
    return cache_dir() / f"{name}-{PINS[name].version}-{platform.machine()}" / name


def _unsupported(name: str) -> SandboxError:
    cure = f"Put your own on PATH, or name it in {variable(name)}."
    if name in LINUX_ONLY:
        cure += (
            " With Docker, run `kind create cluster` and `kubecourier demo --context kind-kind`,"
            " or run the tests with KUBECOURIER_SANDBOX=containers."
        )
    return SandboxError(
        f"Found no build of {name} {PINS[name].version} for "
        f"{sys.platform} on {platform.machine()}. {cure}"
    )


async def _install_all(names: list[str]) -> None:
    columns = SpinnerColumn(), TextColumn("{task.description}"), BarColumn(), TimeElapsedColumn()
    with Progress(*columns, console=Console(stderr=True), redirect_stdout=False) as progress:
        for name in names:
            bar = progress.add_task(f"Installing {name} {PINS[name].version}", total=None)
            try:
                await _install(name)
            except SandboxError:
                raise
            except Exception as error:  # rattler's errors share no base class
                raise SandboxError(
                    f"Could not install {name} into {cache_dir()}: {error}\n"
                    "Check the network and that this folder is writable (KUBECOURIER_CACHE "
                    f"chooses another), or name your own {name} in {variable(name)}."
                ) from error
            progress.update(bar, total=1, completed=1)


async def _install(name: str) -> None:
    target = _cached(name)
    target.parent.mkdir(parents=True, exist_ok=True)
    async with _locked(target.with_name("lock")):
        if target.exists():
            return  # another process installed it while this one waited
        work = Path(tempfile.mkdtemp(dir=target.parent))
        try:
            program = await _fetch(name, work)
            program.chmod(0o755)
            program.resolve().replace(target)  # atomic: a program in the cache is always whole
        finally:
            await asyncio.to_thread(shutil.rmtree, work, ignore_errors=True)


async def _fetch(name: str, work: Path) -> Path:
    if not PINS[name].from_debian:
        return await _from_conda_forge(name, work)
    return await _from_apt(name, work) or await _from_release(name, work)


@asynccontextmanager
async def _locked(path: Path) -> AsyncIterator[None]:
    import fcntl  # absent on Windows, which must get as far as the message for its platform

    with path.open("w") as file:
        while True:
            try:
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                break
            except BlockingIOError:
                await asyncio.sleep(0.1)
        yield


async def _from_conda_forge(name: str, work: Path) -> Path:
    import rattler  # large, and needed only once
    from rattler.exceptions import SolverError

    pin = PINS[name]
    try:
        records = await rattler.solve(
            ["conda-forge"],
            [f"{pin.package}=={pin.version}"],
            gateway=rattler.Gateway(cache_dir=cache_dir() / "repodata"),
            virtual_packages=rattler.VirtualPackage.detect(),
        )
    except SolverError as error:
        raise _unsupported(name) from error
    # These Go programs need only the C library, not what their packages depend on (a kubelet).
    wanted = [record for record in records if record.name.normalized == pin.package]
    await rattler.install(wanted, work / "prefix", cache_dir=work / "pkgs", show_progress=False)
    return work / "prefix" / "bin" / name


async def _from_apt(name: str, work: Path) -> Path | None:
    """Unpacks the distribution's package without root; None if it lacks the pinned version."""
    if not all(map(shutil.which, ("apt-get", "apt-cache", "dpkg"))):
        return None
    pin = PINS[name]
    for folder in ("lists/partial", "cache/archives/partial"):
        (work / folder).mkdir(parents=True)
    config = work / "apt.conf"
    config.write_text(
        f'Dir::State::Lists "{work}/lists"; Dir::Cache "{work}/cache";\n'
        'Acquire::Languages "none"; Acquire::Retries "0"; Acquire::http::Timeout "20";\n'
        # The system's hooks maintain the system's lists, not this private copy.
        "#clear APT::Update::Pre-Invoke;\n"
        "#clear APT::Update::Post-Invoke;\n"
        "#clear APT::Update::Post-Invoke-Success;\n"
    )
    # One broken source fails the update, but the lists of the others are still good.
    await _run("apt-get", "-c", config, "update", cwd=work, check=False)
    offered = await _run("apt-cache", "-c", config, "madison", pin.package, cwd=work, check=False)
    pinned = (f"{pin.version}-", f"{pin.version}+")
    version = next((word for word in offered.split() if word.startswith(pinned)), None)
    if version is None:
        return None
    await _run("apt-get", "-c", config, "download", f"{pin.package}={version}", cwd=work)
    await _run("dpkg", "-x", next(work.glob("*.deb")), "root", cwd=work)
    return next(work.glob(f"root/usr/*bin/{name}"))


async def _from_release(name: str, work: Path) -> Path:
    repository, checksums, pattern = RELEASES[name]
    version = PINS[name].version
    machine = platform.machine()
    machine = {"x86_64": "amd64", "aarch64": "arm64"}.get(machine, machine)
    stem = pattern.format(version=version, system=platform.system().lower(), machine=machine)
    folder = f"{GITHUB}/{repository}/releases/download/v{version}"

    async with aiohttp.ClientSession(raise_for_status=True, trust_env=True) as http:

        async def download(file: str) -> bytes:
            async with http.get(f"{folder}/{file}") as response:
                return await response.read()

        lines = (await download(checksums)).decode().splitlines()
        digest = next((line.split()[0] for line in lines if line.endswith(f"{stem}.tar.gz")), None)
        if digest is None:
            raise _unsupported(name)
        archive = await download(f"{stem}.tar.gz")
    if hashlib.sha256(archive).hexdigest() != digest:
        raise ValueError(f"{stem}.tar.gz does not match its published checksum")
    with tarfile.open(fileobj=io.BytesIO(archive)) as tar:
        member = tar.extractfile(f"{stem}/{name}")
        if member is None:
            raise ValueError(f"{stem}.tar.gz holds no {name}")
        program = work / name
        program.write_bytes(member.read())
    return program


async def _run(*command: str | Path, cwd: Path, check: bool = True) -> str:
    process = await asyncio.create_subprocess_exec(
        *map(str, command),
        cwd=cwd,
        stdin=asyncio.subprocess.DEVNULL,
        stdout=asyncio.subprocess.PIPE,
        stderr=asyncio.subprocess.PIPE,
    )
    try:
        output, errors = await process.communicate()
    finally:
        if process.returncode is None:
            process.kill()
    if check and process.returncode:
        raise OSError(f"{command[0]} failed: {errors.decode(errors='replace').strip()}")
    return output.decode(errors="replace")


def main(names: list[str]) -> None:
    if not names:
        sys.exit(f"Name a program: {', '.join(PINS)}.")
    try:
        print(*asyncio.run(ensure(*names)).values(), sep="\n")
    except SandboxError as error:
        sys.exit(str(error))


if __name__ == "__main__":
    main(sys.argv[1:])
