"""Publishes a request to a `subject` endpoint, and judges the stream's answer."""

import msgspec
from msgspec import Struct

from kubecourier.broker.client import Broker
from kubecourier.broker.errors import BrokerError
from kubecourier.relay.scheduling.outcomes import TAKEN, Answer
from kubecourier.relay.targets import answers
from kubecourier.schemas.events import header_lines

MESSAGE_TOO_LARGE = 10054  # JetStream's code for a message over the stream's max_msg_size


class _Error(Struct):
    err_code: int = 0


class _Confirmation(Struct):
    stream: str = ""
    seq: int = 0
    error: _Error | None = None


async def publish(
    broker: Broker, target: str, subject: str, headers: dict[str, str], body: bytes
) -> Answer:
    # `Broker.store` is not used, since it would take a user's full stream for our own full store.
    try:
        connection = broker.connection
        # NATS would close the connection, which all triggers share.
        if len(body) + len(header_lines(headers)) > connection.max_body:
            return answers.refused(
                f"the message for {target} is over {connection.max_body} bytes: raise NATS' "
                "max_payload, or send less with the trigger's omit or the endpoint's body"
            )
        data = await connection.request(subject, body, headers)
        reply = msgspec.json.decode(data, type=_Confirmation)
    except (BrokerError, msgspec.DecodeError):
        reply = _Confirmation()
    if reply.error and reply.error.err_code == MESSAGE_TOO_LARGE:
        return answers.refused(
            f"the stream of {target} refused the message: raise its max_msg_size"
        )
    if reply.error:
        return answers.unreachable(
            f"the stream of {target} answered with JetStream's error {reply.error.err_code}: "
            "check that it has room and a leader"
        )
    if reply.stream and reply.seq:
        return TAKEN
    if not broker.connected:
        return answers.unreachable(f"cannot reach {target}: the relay has lost NATS")
    return answers.unreachable(
        f"no stream confirmed the message for {target}: create one on the endpoint's subject, "
        "and let the relay's NATS user publish there"
    )
