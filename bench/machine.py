"""What a figure was measured on."""

import os
import platform
import re
from datetime import UTC, datetime
from importlib.metadata import version
from pathlib import Path

from kubecourier.sandbox.binaries import ensure, version_of


async def describe() -> str:
    model = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    programs = await ensure("kube-apiserver", "etcd", "nats-server")
    software = [
        f"Python {platform.python_version()}",
        f"kopf {version('kopf')}",
        *[f"{name} {await version_of(program)}" for name, program in programs.items()],
    ]
    return (
        f"on {datetime.now(UTC):%Y-%m-%d}, on {len(os.sched_getaffinity(0))} cores of "
        f"{model[1] if model else platform.machine()}, with {', '.join(software)}"
    )
