"""Whether a service is ready, and if not, why."""

from collections.abc import Callable

from kubecourier.service.logs import logger

STARTING = "starting"


class Health:
    def __init__(self) -> None:
        self.changed: Callable[[], None] = lambda: None
        self._troubles: dict[str, str] = {}

    def check(self, name: str, at_first: str = STARTING) -> Callable[[str | None], None]:
        """Return where one part reports its trouble: "" for none, None while it cannot tell."""
        self._troubles[name] = at_first

        def report(trouble: str | None) -> None:
            trouble = STARTING if trouble is None else trouble
            before, shown = self._troubles[name], self.trouble
            if trouble == before:
                return
            self._troubles[name] = trouble
            # One cause troubles several parts. The first to be checked speaks for them.
            if self.trouble not in ("", STARTING, shown):
                logger.warning("not ready", cause=self.trouble)
            elif not self.trouble:
                logger.info("ready")
            self.changed()

        return report

    def passes(self, name: str) -> bool:
        return not self._troubles[name]

    def fails(self, name: str) -> bool:
        return self._troubles[name] not in ("", STARTING)

    @property
    def trouble(self) -> str:
        troubles = [trouble for trouble in self._troubles.values() if trouble]
        return min(troubles, key=lambda trouble: trouble == STARTING, default="")
