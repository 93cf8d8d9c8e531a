"""What a service's probes and log say about its health."""

from contextlib import suppress

from tests.support import eventually

FEW_LINES = 15  # in a service's log, for its start and one outage


async def says(service, words):
    """Waits until a service is not ready, for that reason."""

    async def check():
        if await service.ready():
            return False
        with suppress(OSError):  # it may not listen yet
            assert words in (await service.get("/readyz"))[1]
            return True

    await eventually(check)


def assert_no_bug_logged(service):
    """Whatever the fault, a service names it: none may look like a bug."""
    text = service.log_text()
    for sign in ("Traceback", "unexpected error", "a library complains"):
        assert sign not in text, text[-4000:]
