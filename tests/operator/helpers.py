"""Ways to run the command, and a trigger to run it on."""

import asyncio
import json
import os
import pty
import secrets
import subprocess
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass

from click.testing import CliRunner

from kubecourier.cli.main import cli as root
from kubecourier.sandbox import manifests
from kubecourier.sandbox.kube import Kube
from kubecourier.sandbox.router import Router, function_path
from kubecourier.sandbox.services import COMMAND, NOT_INHERITED
from tests.support import condition, eventually

KINDS = ["KubernetesWatchTrigger", "WatchTrigger"]
RBAC = "rbac.authorization.k8s.io"
ON_A_TRIGGER = [
    "status",
    "tail",
    "replay --since 1h",
    "dead list",
    "dead show --all",
    "dead retry --all",
    "dead drop --all",
    "pause",
    "resume",
    "skip --all",
]
# Clears the screen, sets the window's title, starts a sequence in eight bits, and reverses text.
ESCAPES = "\x1b[2J\x1b]0;owned\x07\x9b31m\u202e"


def unique(stem):
    return f"{stem}-{secrets.token_hex(4)}"


def assert_harmless(output):
    assert "owned" in output, "the text itself should be shown"
    assert not [part for part in ("\x1b[2J", "\x1b]", "\x07", "\x9b", "\u202e") if part in output]


def trigger_manifest(kind, namespace, name, function=None, **spec):
    if kind == "KubernetesWatchTrigger":
        return manifests.fission_trigger(namespace, name, function=function)
    spec = {"resource": "pods", "target": {"function": {"name": function or name}}} | spec
    spec = {field: value for field, value in spec.items() if value is not None}
    return manifests.manifest("kubecourier.io/v1", kind, namespace, name) | {"spec": spec}


def replay_of(request):
    return request.headers.get("X-Courier-Replay")


def id_of(request):
    return request.headers["X-Courier-Event-Id"]


def step_of(request):
    return int(request.json["metadata"].get("labels", {}).get("step", 0))


async def diagnosed(cli, trigger, reason, cause, step):
    """Waits for a finding, which people and scripts must both get."""
    finding = (await cli.status(trigger, state=reason))["findings"][0]
    assert cause in finding["cause"]
    assert step in finding["nextStep"]
    page = await cli.out("status")
    assert reason in page
    assert finding["nextStep"] in page


async def grant(kube, namespace, subject, *rules):
    rules = [{"apiGroups": [g], "resources": [r], "verbs": v.split()} for g, r, v in rules]
    await kube.apply(manifests.manifest(f"{RBAC}/v1", "Role", namespace, "r") | {"rules": rules})
    binding = manifests.manifest(f"{RBAC}/v1", "RoleBinding", namespace, "r")
    role = {"apiGroup": RBAC, "kind": "Role", "name": "r"}
    await kube.apply(binding | {"roleRef": role, "subjects": [subject]})


class Cli:
    """Runs the command with a user's variables, and without a kubeconfig unless given one."""

    def __init__(self, **env):
        self.env = {"KUBECONFIG": "/nonexistent"} | {k: str(v) for k, v in env.items()}

    def using(self, **env):
        return Cli(**self.env | env)

    async def __call__(self, *words, code=0, input=None):
        """In this process, which saves half a second a call. An uncaught error fails the test."""
        __tracebackhide__ = True
        env = {name: None for name in os.environ if name.startswith(NOT_INHERITED)} | self.env
        result = await asyncio.to_thread(
            CliRunner(env=env, catch_exceptions=False).invoke,
            root,
            [str(word) for word in words],
            input=input,
            prog_name="kubecourier",
        )
        assert code in (None, result.exit_code), result.output
        return result

    async def out(self, *words, **options):
        return (await self(*words, **options)).stdout

    async def json(self, *words, **options):
        return json.loads(await self.out(*words, "-o", "json", **options))

    async def lines(self, *words):
        return [json.loads(line) for line in (await self.out(*words, "-o", "json")).splitlines()]

    async def error(self, *words, **options):
        """Returns the one message with which the command fails."""
        result = await self(*words, code=None, **options)
        messages = [line for line in result.stderr.splitlines() if line.startswith("Error: ")]
        assert result.exit_code in (1, 2), result.output
        assert len(messages) == 1, result.stderr
        assert result.stderr.endswith(messages[0] + "\n")
        return messages[0]

    async def status(self, trigger, **wanted):
        """Waits until the trigger's status has these fields, and returns it."""

        async def check():
            [found] = (await self.json("status", trigger))["triggers"]
            assert {field: found[field] for field in wanted} == wanted, found
            return found

        return await eventually(check, 45)

    @asynccontextmanager
    async def process(self, *words, **streams):
        """As a process of its own, for what only a real one has: pipes, signals, a terminal."""
        inherited = {k: v for k, v in os.environ.items() if not k.startswith(NOT_INHERITED)}
        inherited.pop("NO_COLOR", None)
        env = inherited | {"TERM": "xterm", "COLUMNS": "120"} | self.env
        pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        process = await asyncio.create_subprocess_exec(
            *COMMAND, *map(str, words), env=env, **pipes | streams
        )
        try:
            async with asyncio.timeout(90):
                yield process
        finally:
            with suppress(ProcessLookupError):
                process.kill()
            await process.wait()

    @asynccontextmanager
    async def terminal(self, *words):
        ours, theirs = pty.openpty()
        os.set_blocking(ours, False)
        try:
            async with self.process(*words, stdin=theirs, stdout=theirs, stderr=theirs) as process:
                yield Terminal(process, ours)
        finally:
            os.close(ours)
            os.close(theirs)


@dataclass
class Terminal:
    process: asyncio.subprocess.Process
    descriptor: int
    received: bytes = b""

    async def shows(self, text):
        """Waits for the text, and returns all that has been written."""

        def check():
            with suppress(BlockingIOError):
                self.received += os.read(self.descriptor, 1 << 16)
            assert text.encode() in self.received, self.received
            return self.received.decode(errors="replace")

        return await eventually(check)

    def type(self, text):
        os.write(self.descriptor, text.encode())


@dataclass
class Watched:
    """A Ready trigger on the pods of a namespace, and the function that it calls."""

    kube: Kube
    router: Router
    manifest: dict

    @classmethod
    async def create(cls, kube, router, manifest):
        created = await kube.create(manifest)
        await condition(kube, created)
        return cls(kube, router, created)

    def __str__(self):
        return f"{self.namespace}/{self.manifest['metadata']['name']}"

    @property
    def namespace(self):
        return self.manifest["metadata"]["namespace"]

    @property
    def path(self):
        return function_path(self.namespace, self.manifest["metadata"]["name"])

    def behave(self, behaviour):
        self.router.behave(behaviour, path=self.path)

    def calls(self, where=None, status=None):
        return self.router.received(where, path=self.path, status=status)

    async def delivered(self, count, where=lambda request: True):
        return await self.router.wait_for(where, count=count, path=self.path, status=200)

    async def add(self, *names, **options):
        for name in names:
            await self.kube.create(manifests.pod(self.namespace, name, **options))

    async def change(self, name, *steps):
        for step in steps:
            labels = {"metadata": {"labels": {"step": str(step)}}}
            await self.kube.patch(("v1", "Pod", self.namespace, name), labels)

    async def remove(self, name):
        await self.kube.delete(("v1", "Pod", self.namespace, name))
