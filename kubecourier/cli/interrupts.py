"""Handles Ctrl-C without KeyboardInterrupt, which prints a traceback if it hits any cleanup."""

import os
import signal
from collections.abc import Callable, Iterator
from contextlib import contextmanager

EXIT_STATUS = 128 + signal.SIGINT


def _exit_at_once(*_: object) -> None:
    os._exit(EXIT_STATUS)


def exit_on_ctrl_c() -> None:
    """Make Ctrl-C end the process at once, unless the shell has told it to ignore Ctrl-C."""
    if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
        signal.signal(signal.SIGINT, _exit_at_once)


@contextmanager
def on_first_ctrl_c(stop: Callable[[], None]) -> Iterator[None]:
    """In this block, the first Ctrl-C calls `stop`, and only the second ends the process."""
    if signal.getsignal(signal.SIGINT) is not _exit_at_once:
        yield  # Ctrl-C is ignored, or belongs to a program that has imported the command
        return

    def handle(*_: object) -> None:
        signal.signal(signal.SIGINT, _exit_at_once)
        stop()

    signal.signal(signal.SIGINT, handle)
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, _exit_at_once)
