"""OAuth's client credentials grant for the control agent. The other clients have librdkafka's."""

import os
import ssl
from collections.abc import Callable

import httpx

from ...runtime.errors import describe
from ...runtime.tokens import NoToken
from ...schemas.config import Config

#: A token, and SASL extensions.
Bearer = tuple[str, dict[str, str]]
REQUEST_SECONDS = 10
_URL = "sasl.oauthbearer.token.endpoint.url"
_CREDENTIALS = {
    part: (f"sasl.oauthbearer.client.{part}", f"sasl.oauthbearer.client.credentials.client.{part}")
    for part in ("id", "secret")
}
#: These choose how the token is got. Only their defaults are made here.
_WAYS = {
    "sasl.oauthbearer.grant.type": "client_credentials",
    "sasl.oauthbearer.metadata.authentication.type": "none",
}
SETTINGS = (
    *(_URL, *_CREDENTIALS["id"], *_CREDENTIALS["secret"], *_WAYS),
    *(f"sasl.oauthbearer.{each}" for each in ("method", "scope", "extensions", "sub.claim.name")),
)


def token_source(config: Config) -> Callable[[], Bearer]:
    """Raises a ConfigError. What it returns raises `NoToken`."""
    settings = config.kafka
    for key, only in _WAYS.items():
        if settings.get(key, only).lower() != only:
            problem = f"the control agent takes only '{only}'; for another way, write a function for oauth_cb"
            raise config.error(f"kafka.{key}", problem)
    url, user, secret = (_required(config, *keys) for keys in ((_URL,), *_CREDENTIALS.values()))
    pairs = [each.strip() for each in settings.get("sasl.oauthbearer.extensions", "").split(",") if each]
    extensions = {name: value for name, _, value in (pair.partition("=") for pair in pairs)}
    # librdkafka does not escape the scope, so it may be escaped already.
    scope = settings.get("sasl.oauthbearer.scope")
    form = "grant_type=client_credentials" + (f"&scope={scope}" if scope else "")
    headers = {"Accept": "application/json", "Content-Type": "application/x-www-form-urlencoded"}
    tls = trusting(config, "https")

    def fetch() -> Bearer:
        try:
            with httpx.Client(auth=(user, secret), verify=tls, timeout=REQUEST_SECONDS) as client:
                reply = client.post(url, content=form, headers=headers)
            if not reply.is_success:
                problem = f"answered {reply.status_code}; check the client's id, secret and scope"
            elif isinstance(token := dict(reply.json()).get("access_token"), str) and token:
                return token, extensions
            else:
                problem = "answered without an access_token; check the address"
        except (httpx.HTTPError, httpx.InvalidURL) as error:
            problem = f"does not answer: {describe(error)}; check the address, and https.ca.location"
        except (TypeError, ValueError):
            problem = "did not answer with a JSON object; check the address"
        raise NoToken(f"kafka.{_URL} {problem}")

    return fetch


def _required(config: Config, *spellings: str) -> str:
    for key in spellings:
        if value := config.kafka.get(key):
            return value
    raise config.error(f"kafka.{spellings[0]}", "is required for OIDC")


def trusting(config: Config, prefix: str) -> ssl.SSLContext:
    """A client's context, with the authorities that librdkafka's settings of that prefix name."""
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    try:
        if authorities := config.kafka.get(key := f"{prefix}.ca.pem"):
            context.load_verify_locations(cadata=authorities)
        elif (path := config.kafka.get(key := f"{prefix}.ca.location", "probe")) == "probe":
            context.load_default_certs()
        else:
            context.load_verify_locations(*((None, path) if os.path.isdir(path) else (path, None)))
    except (OSError, ValueError, TypeError) as error:
        raise config.error(f"kafka.{key}", f"cannot be used: {describe(error)}") from None
    return context
