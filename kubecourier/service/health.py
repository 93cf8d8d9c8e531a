"""Whether a service is ready, and if not, why."""

from collections.abc import Callable

from kubecourier.service.logs import logger

# A check's state is one of these two, or else a message that says what is wrong.
NO_TROUBLE = ""
STARTING = "starting"


class Health:
    def __init__(self) -> None:
        self.changed: Callable[[], None] = lambda: None
        self._troubles: dict[str, str] = {}

    def check(self, name: str, at_first: str = STARTING) -> Callable[[str | None], None]:
        """Register a check, and return the function through which it reports its state.

        Call that with a message if something is wrong, with NO_TROUBLE if all is well, or with None
        if the state is not known, which is shown as STARTING.
        """
        self._troubles[name] = at_first

        def report(trouble: str | None) -> None:
            trouble = STARTING if trouble is None else trouble
            before, shown = self._troubles[name], self.trouble
            if trouble == before:
                return
            self._troubles[name] = trouble
            # One fault often fails several checks. Log only the one that was registered first, and
            # only when its message changes.
            if self.trouble not in (NO_TROUBLE, STARTING, shown):
                logger.warning("not ready", cause=self.trouble)
            elif self.trouble == NO_TROUBLE:
                logger.info("ready")
            self.changed()

        return report

    def passes(self, name: str) -> bool:
        return self._troubles[name] == NO_TROUBLE

    def fails(self, name: str) -> bool:
        return self._troubles[name] not in (NO_TROUBLE, STARTING)

    @property
    def trouble(self) -> str:
        """Why the service is not ready, or NO_TROUBLE. A failure is shown before STARTING."""
        for trouble in self._troubles.values():
            if trouble not in (NO_TROUBLE, STARTING):
                return trouble
        return STARTING if STARTING in self._troubles.values() else NO_TROUBLE
