"""Tells a Redis that refuses a worker, which a person must mend, from one that is away and will be back."""

import re
from collections.abc import Sequence
from typing import Any

from ripstop.settings import Settings
from ripstop_workers import messages
from ripstop_workers.celery_app import CeleryApp

# By text, where redis-py has no class for it, or only quotes a sentinel's error.
_REFUSAL = re.compile(r"AuthenticationError|WRONGPASS|NOAUTH|NOPERM|DB index is out of range|CERTIFICATE_VERIFY_FAILED")


def check(settings: Settings, queues: Sequence[str]) -> str | None:
    """Why Redis refuses, if it does. It logs in anew, since open connections outlast a change of password."""
    try:
        with CeleryApp(settings).connection_for_write(transport_options={"socket_timeout": 1}) as connection:
            channel = connection.ensure_connection(max_retries=0).default_channel
            names = [messages.queue_name(queue, settings.app_name) for queue in queues]
            _try_commands(
                channel.client,
                ("BRPOP", *names, 1),
                *(("LPUSH", name, "") for name in names),
                ("PUBLISH", messages.channel_name("runs", settings.app_name, channel.client), ""),
                ("PSUBSCRIBE", f"{channel.keyprefix_fanout}celery.pidbox"),
            )
    except Exception as error:
        return refusal_in(error)
    return None


def refusal_in(error: BaseException | None) -> str | None:
    from redis.exceptions import AuthenticationError, NoPermissionError  # redis-py is slow to import

    while error is not None:
        if isinstance(error, AuthenticationError | NoPermissionError) or _REFUSAL.search(str(error)):
            return str(error)
        error = error.__cause__
    return None


def _try_commands(redis: Any, *commands: tuple[Any, ...]) -> None:
    """Redis checks each command's permissions as it joins a transaction. This one is never executed."""
    from redis.exceptions import ResponseError

    connection = redis.connection_pool.get_connection()
    try:
        connection.send_command("MULTI")
        connection.read_response()  # if it is refused, no command follows
        # With no health check between them, which could connect again, outside the transaction.
        connection.send_packed_command(connection.pack_commands(commands), check_health=False)
        for _ in commands:
            try:
                connection.read_response()
            except ResponseError as error:
                if refusal_in(error):
                    raise
    finally:
        connection.disconnect()
        redis.connection_pool.release(connection)
