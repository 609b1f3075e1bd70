"""How Faust's Kafka client logs in, and a trial of that without Faust."""

import asyncio
from collections.abc import Callable

from aiokafka.abc import AbstractTokenProvider  # type: ignore[import-untyped]
from aiokafka.conn import create_conn, get_ip_port_afi  # type: ignore[import-untyped]
from aiokafka.errors import KafkaError  # type: ignore[import-untyped]

from ...runtime.errors import LanewayError, describe
from ...runtime.kafka import REQUEST_TIMEOUT_SECONDS
from .oidc import Bearer
from .security import Access


class Tokens(AbstractTokenProvider):  # type: ignore[misc]
    """It is asked at each new connection."""

    def __init__(self, fetch: Callable[[], Bearer]) -> None:
        self._fetch, self._extensions = fetch, dict[str, str]()

    async def token(self) -> str:
        token, self._extensions = await asyncio.to_thread(self._fetch)
        return token

    def extensions(self) -> dict[str, str]:
        return self._extensions


async def try_login(access: Access) -> None:
    """Raises a LanewayError unless some broker lets the agent in. Its TLS is Python's, not librdkafka's."""
    trials = [asyncio.ensure_future(_log_in(access, server)) for server in access.servers]
    problem = ""
    for trial in asyncio.as_completed(trials):
        try:
            return await trial
        except (OSError, KafkaError) as error:
            problem = describe(error)
    raise LanewayError(f"the control agent cannot log in: {problem}; check the [kafka] security settings")


async def _log_in(access: Access, server: str) -> None:
    host, port, _ = get_ip_port_afi(server)
    protocol = "SSL" if access.tls else "PLAINTEXT"
    connection = await create_conn(
        host,
        port,
        request_timeout_ms=REQUEST_TIMEOUT_SECONDS * 1000,
        ssl_context=access.tls,
        security_protocol=f"SASL_{protocol}" if access.mechanism else protocol,
        sasl_mechanism=access.mechanism,
        sasl_plain_username=access.username,
        sasl_plain_password=access.password,
        sasl_oauth_token_provider=access.token and Tokens(access.token),
    )
    connection.close()
