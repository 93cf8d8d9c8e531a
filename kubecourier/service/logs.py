"""Logs: JSON for machines, or lines for a terminal."""

import logging
import sys
import time
from typing import Literal, TypeAlias

import structlog
from structlog.typing import EventDict, Processor, WrappedLogger

LogFormat: TypeAlias = Literal["auto", "json", "text"]

logger: structlog.typing.FilteringBoundLogger = structlog.get_logger()


class _RateLimiter:
    """Rate-limits each kind of warning, since one outage makes every trigger log the same one."""

    LINES, SECONDS = 10, 60.0

    def __init__(self) -> None:
        self._windows: dict[tuple[str, str], tuple[float, int]] = {}

    def __call__(self, _: WrappedLogger, level: str, entry: EventDict) -> EventDict:
        if level in ("debug", "info"):
            return entry
        kind, now = (entry["event"], entry.get("reason", "")), time.monotonic()
        began, count = self._windows.get(kind, (now, 0))
        if now - began > self.SECONDS:
            if count > self.LINES:
                entry["similar_lines_dropped"] = count - self.LINES
            began, count = now, 0
        self._windows[kind] = (began, count + 1)
        if count >= self.LINES:
            raise structlog.DropEvent
        return entry


class _LibraryLogHandler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        logger.warning("a library complains", reason=record.name, message=record.getMessage()[:500])


def configure(format: LogFormat = "auto", level: str = "info") -> None:
    terminal = sys.stderr.isatty()
    renderer: Processor = structlog.processors.JSONRenderer()
    if format == "text" or (format == "auto" and terminal):
        # Values are shown as their repr, so that no name can send the terminal an escape code.
        renderer = structlog.dev.ConsoleRenderer(
            colors=terminal,
            repr_native_str=True,
            exception_formatter=structlog.dev.plain_traceback,
        )
    structlog.configure(
        processors=[
            _RateLimiter(),
            structlog.processors.add_log_level,
            structlog.processors.TimeStamper(fmt="iso", utc=True),
            structlog.processors.format_exc_info,
            renderer,
        ],
        wrapper_class=structlog.make_filtering_bound_logger(level),
        logger_factory=structlog.WriteLoggerFactory(sys.stderr),
    )
    logging.basicConfig(handlers=[_LibraryLogHandler()], level=logging.WARNING, force=True)
