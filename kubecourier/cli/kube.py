"""Connects a command to the API server. Its client is slow to import, so it stands apart."""

import functools
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from typing import Any

from kubecourier.cli.arguments import Place, place_options
from kubecourier.cli.running import AsyncCommand, run
from kubecourier.kube.api import Api
from kubecourier.kube.kubeconfig import BadKubeconfig
from kubecourier.operations.errors import OperationError

# A person is waiting, and can try again.
TIMEOUT = 20.0


class NoCluster(OperationError):
    pass


@asynccontextmanager
async def connect(place: Place) -> AsyncIterator[Api]:
    try:
        async with Api.connect_to(place.config, TIMEOUT) as api:
            yield api
    except BadKubeconfig as error:
        raise NoCluster(str(error)) from None


def with_api(command: AsyncCommand) -> Callable[..., None]:
    """Add the flags for the namespace and Kubernetes, and pass `api` and `place`."""

    @place_options
    @functools.wraps(command)
    def connected(place: Place, **flags: Any) -> None:
        async def work() -> None:
            async with connect(place) as api:
                await command(api=api, place=place, **flags)

        run(work())

    return connected
