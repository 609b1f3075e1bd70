"""One connector, through Kafka Connect's REST API."""

import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import httpx

from ....runtime.errors import LanewayError, describe
from .properties import PASSWORD, PASSWORD_VARIABLE

READ_SECONDS = 5
CHANGE_SECONDS = 30
#: How long the workers may be busy rebalancing, and how long a change may take to show. A connector starts
#: only when every transaction on Connect's offsets has ended, and an abandoned one lasts a minute.
BUSY_SECONDS, SETTLE_SECONDS = 30, 90
#: A reset of the offsets waits for those transactions too, and goes on if its client gives up. A second one
#: would then collide with it.
_PATIENCE = {"/status": READ_SECONDS, "/offsets": SETTLE_SECONDS + READ_SECONDS}


class ConnectUnreachable(LanewayError):
    """Kafka Connect does not answer."""


@dataclass(frozen=True)
class Status:
    state: str
    """Connect's own word (RUNNING, PAUSED, STOPPED, FAILED, ...), or MISSING, or STARTING without a task."""
    tasks: int = 0
    error: str = ""


def public_url(url: str) -> str:
    return str(httpx.URL(url).copy_with(username=None, password=None))


class Connector:
    def __init__(self, url: str, name: str, while_waiting: Callable[[], None] = lambda: None) -> None:
        self.name, self.url = name, public_url(url)
        self._while_waiting = while_waiting
        local = httpx.URL(url).host in ("127.0.0.1", "localhost", "::1")  # No proxy could reach it.
        self._client = httpx.Client(base_url=url, trust_env=not local)

    def close(self) -> None:
        self._client.close()

    def status(self) -> Status:
        found = self._request("GET", "/status")
        if found is None:  # A new connector has a configuration before it has a status.
            return Status("MISSING" if self.properties() is None else "STARTING")
        parts = [found["connector"], *found["tasks"]]
        odd = next((part for part in parts if part["state"] != "RUNNING"), None)
        if odd is None:
            return Status("RUNNING" if found["tasks"] else "STARTING", len(found["tasks"]))
        trace = odd.get("trace", "").splitlines() or [""]
        cause = next((line for line in reversed(trace) if line.startswith("Caused by: ")), trace[0])
        return Status(
            odd["state"], len(found["tasks"]), cause and describe(cause.removeprefix("Caused by: "))
        )

    def properties(self) -> dict[str, str] | None:
        found: dict[str, str] | None = self._request("GET", "/config")
        return found

    def configure(self, properties: Mapping[str, str]) -> None:
        try:
            answer = self._request("PUT", "/config", properties)
        except LanewayError as error:
            if "exactly-once" in str(error).lower():
                raise LanewayError(
                    f"Kafka Connect at {self.url} does not send in transactions, so an event could pass one "
                    "that a broker refuses. Give its workers exactly.once.source.support=enabled, or use "
                    'relay.kind = "builtin". To accept that risk, set `transactions = false` under [relay]'
                ) from None
            if properties.get("database.password") != PASSWORD or "password" not in str(error).lower():
                raise
            raise LanewayError(
                f"{error}. Connect must supply the password: give its workers the variable"
                f" {PASSWORD_VARIABLE}, "
                "config.providers=env and config.providers.env.class="
                "org.apache.kafka.common.config.provider.EnvVarConfigProvider. Or let it store the password, "
                "with `store_password = true` under [relay]"
            ) from None
        if answer is None:
            raise LanewayError(f"{self.url} is not Kafka Connect; correct relay.connect_url")

    def accepts(self, properties: Mapping[str, str]) -> bool:
        """Connect tries to log in with them, and changes nothing."""
        plugin = f"/connector-plugins/{properties['connector.class']}"
        answer = self._request("PUT", "/config/validate", properties, plugin)
        return answer is not None and not answer["error_count"]

    def restart(self) -> None:
        self._request("POST", "/restart?includeTasks=true&onlyFailed=true")

    def resume(self) -> None:
        self._request("PUT", "/resume")

    def stop(self) -> None:
        if self._request("PUT", "/stop") is not None:
            self.wait(lambda status: status in (Status("STOPPED"), Status("MISSING")), "stop")

    def forget(self) -> None:
        """Stop, and drop the position. Connect would keep that even for a connector that is deleted."""
        self.stop()
        self._request("DELETE", "/offsets")

    def remove(self) -> None:
        if self.status().state != "MISSING":
            self.forget()
            self.delete()

    def delete(self) -> None:
        self._request("DELETE", "")
        self.wait(lambda status: status.state == "MISSING", "go away")

    def wait(self, reached: Callable[[Status], bool], goal: str) -> Status:
        deadline = time.monotonic() + SETTLE_SECONDS
        while not reached(status := self.status()):
            if time.monotonic() > deadline:
                raise LanewayError(
                    f"the connector {self.name} did not {goal} in {SETTLE_SECONDS} s, and is {status.state} "
                    f"{status.error}; see the log of Kafka Connect at {self.url}"
                )
            self._pause()
        return status

    def _pause(self) -> None:
        self._while_waiting()
        time.sleep(0.1)

    def _request(self, method: str, path: str, body: object = None, root: str = "") -> Any:
        """The reply's JSON, or None if there is no such connector."""
        deadline = time.monotonic() + BUSY_SECONDS
        # Connect answers all else on one thread, behind whatever it is doing for another connector.
        timeout = httpx.Timeout(_PATIENCE.get(path, CHANGE_SECONDS), connect=READ_SECONDS)
        while True:
            try:
                reply = self._client.request(
                    method, (root or f"/connectors/{self.name}") + path, json=body, timeout=timeout
                )
            except httpx.HTTPError as error:
                raise ConnectUnreachable(
                    f"no answer from Kafka Connect at {self.url}: {describe(error)}; start it, correct "
                    'relay.connect_url, or set relay.kind = "builtin"'
                ) from None
            # While its workers rebalance, Connect answers 409, or 500 with advice to try again.
            busy = reply.status_code == 409 or (reply.status_code == 500 and "rebalanc" in reply.text)
            if not busy or time.monotonic() > deadline:
                break
            self._pause()
        if reply.status_code == 404:
            return None
        try:
            answer = reply.json() if reply.content else {}
        except ValueError:
            answer = None
        if reply.is_success and isinstance(answer, dict):
            return answer
        problem = answer.get("message") if isinstance(answer, dict) else None
        raise LanewayError(
            f"Kafka Connect at {self.url} answered {reply.status_code} for the connector {self.name}: "
            f"{describe(problem or reply.reason_phrase)}; check the [relay] settings"
        )
