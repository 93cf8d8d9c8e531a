"""CEL expressions over `type`, `object` and `oldObject`.

Tenants write them, so they run in a child process that the kernel limits: see `evaluator`. It is
started by the first expression, and a process that meets none never loads CEL. Calls block.
"""

import atexit
import os
import signal
import socket
import subprocess
import sys
import threading
import time
from collections.abc import Mapping
from contextlib import suppress
from functools import lru_cache
from typing import Any, Literal, TypeAlias

import msgspec

from kubecourier.cel import evaluator
from kubecourier.cel.evaluator import Reply, Request
from kubecourier.schemas.conditions import Reason, TriggerError

MAX_LENGTH = 4096

# The child limits its own CPU time. This timeout only catches one that was stopped from outside.
_REPLY_TIMEOUT_SECONDS = 10

# An object, as JSON or decoded. JSON is cheaper, because the child is sent JSON.
Object: TypeAlias = bytes | Mapping[str, Any]


class ExpressionError(Exception):
    """An expression is invalid, or failed on an object.

    The message is worded to follow a field's name (`spec.when ...`), and never quotes the object.
    """


class EvaluatorUnavailable(TriggerError):
    """The child process failed. The result is unknown, so do not treat this as "no match"."""

    def __init__(self, cause: Exception) -> None:
        super().__init__(
            Reason.INTERNAL_ERROR,
            f"cannot run the process that evaluates CEL ({cause}): check the limits on memory "
            "and processes, and that cel-expr-python is installed",
        )


class Expression:
    def __init__(self, source: str) -> None:
        if len(source) > MAX_LENGTH:
            raise ExpressionError(f"is longer than {MAX_LENGTH} characters; shorten it")
        self.source = source
        self.reads_old_object = "oldObject" in source
        self._result_type = _check(source)

    def require_bool(self) -> None:
        """Refuse an expression that `test` could never succeed with."""
        if self._result_type not in ("BOOL", "DYN"):
            raise ExpressionError("must give true or false; compare its result with something")

    def require_text(self) -> None:
        """Refuse an expression that `text` could never succeed with."""
        if self._result_type not in ("STRING", "INT", "UINT", "DOUBLE", "BOOL", "DYN"):
            raise ExpressionError("must give text; use string(), join() or orValue()")

    def test(self, type: str, object: Object, old_object: Object | None) -> bool:
        return self._evaluate("bool", type, object, old_object) is True

    def text(self, type: str, object: Object, old_object: Object | None) -> str:
        """Return the result as text. A number or a bool is spelt out."""
        return str(self._evaluate("text", type, object, old_object))

    def _evaluate(
        self, want: Literal["bool", "text"], type: str, object: Object, old_object: Object | None
    ) -> str | bool:
        old = _json(old_object if self.reads_old_object else None)
        return _value(_child.ask(Request(want, self.source, type, _json(object), old)))


class _Child:
    def __init__(self) -> None:
        self.cpu_seconds = 0.0  # that all requests have taken
        self._lock = threading.Lock()
        self._process: subprocess.Popen[bytes] | None = None
        self._stream: Any = None
        atexit.register(self._stop)

    def ask(self, request: Request) -> Reply:
        # Try twice. A pause of the virtual machine can count as CPU time of a cheap expression, and
        # the child can be killed from outside. Neither should lose an event.
        with self._lock:
            with suppress(EvaluatorUnavailable):
                reply = self._exchange(request)
                if not reply.cut_off:
                    return reply
            return self._exchange(request)

    def _exchange(self, request: Request) -> Reply:
        try:
            if self._process is None:
                self._start()
            evaluator.send(self._stream, request)
            reply = msgspec.msgpack.decode(evaluator.receive(self._stream), type=Reply)
            self.cpu_seconds += reply.seconds
            return reply
        except BaseException as error:
            self._stop()  # otherwise a late reply would be taken for the next request's
            if isinstance(error, OSError | EOFError):
                raise EvaluatorUnavailable(error) from error
            raise

    def _start(self) -> None:
        ours, theirs = socket.socketpair()
        with ours, theirs:  # the stream keeps our end open
            self._process = subprocess.Popen(
                [sys.executable, "-P", evaluator.__file__],
                stdin=theirs.fileno(),
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,  # the library's own logging may quote an object
                start_new_session=True,  # it ends when the socket closes, not at a Ctrl-C
            )
            ours.settimeout(_REPLY_TIMEOUT_SECONDS)
            self._stream = ours.makefile("rwb")

    def _stop(self) -> None:
        process, self._process = self._process, None
        if process is None:
            return
        with suppress(OSError):
            self._stream.close()
        try:
            process.wait(1)
        except subprocess.TimeoutExpired:
            os.killpg(process.pid, signal.SIGKILL)
            process.wait()


_child = _Child()


def cpu_time() -> float:
    """Return the CPU time of this thread, and of the expressions that have been evaluated."""
    return time.thread_time() + _child.cpu_seconds


@lru_cache(maxsize=4096)
def _check(source: str) -> str | bool:
    """Compile an expression, and return the type of its result.

    Errors are raised and so are not cached, which matters if one was only a chance timeout.
    """
    return _value(_child.ask(Request("type", source)))


def _value(reply: Reply) -> str | bool:
    if reply.error:
        raise ExpressionError(reply.error)
    return reply.value


def _json(object: Object | None) -> bytes:
    return object if isinstance(object, bytes) else msgspec.json.encode(object)
