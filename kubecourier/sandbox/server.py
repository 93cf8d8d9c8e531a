"""What every server of the sandbox has: a lifetime, and the ports and files that end with it."""

import asyncio
import shutil
import tempfile
from abc import ABC, abstractmethod
from contextlib import AsyncExitStack
from functools import cached_property
from pathlib import Path
from typing import Self

from kubecourier.sandbox.ports import release_port, reserve_port


class Server(ABC):
    """`async with` starts it, and in the end stops it and removes what it held.

    In between, `stop()` and `start()` keep its address and its data.
    """

    def __init__(self) -> None:
        self._cleanup = AsyncExitStack()

    @abstractmethod
    async def start(self) -> None: ...

    @abstractmethod
    async def stop(self) -> None: ...

    async def restart(self) -> None:
        await self.stop()
        await self.start()

    async def close(self) -> None:
        async with self._cleanup:
            await self.stop()

    async def __aenter__(self) -> Self:
        try:
            await self.start()
        except BaseException:
            await self.close()
            raise
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    @cached_property
    def directory(self) -> Path:
        """A private folder for this server's data and logs."""
        path = Path(tempfile.mkdtemp(prefix=f"kubecourier-{type(self).__name__.lower()}-"))
        self._cleanup.push_async_callback(
            asyncio.to_thread, shutil.rmtree, path, ignore_errors=True
        )
        return path

    def _reserve_port(self) -> int:
        port = reserve_port()
        self._cleanup.callback(release_port, port)
        return port
