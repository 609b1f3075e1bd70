"""Faust takes no librdkafka properties. This reads from `[kafka]` what decides how it connects."""

import re
import ssl
import tempfile
from collections.abc import Callable
from dataclasses import dataclass, field

from ...runtime import deadlines, tokens
from ...runtime.errors import describe, suggest
from ...schemas.config import Config
from . import oidc

#: The least that brokers allow by default. A killed agent's successor waits this long.
SESSION_SECONDS = 6.0
_PROTOCOLS = ("plaintext", "ssl", "sasl_plaintext", "sasl_ssl")
_MECHANISMS = ("PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512", "OAUTHBEARER")
_HONOURED = (
    *("sasl.mechanism", "sasl.mechanisms", "sasl.username", "sasl.password", "sasl.oauthbearer.config"),
    *("ssl.ca.location", "ssl.ca.pem", "ssl.crl.location", "ssl.cipher.suites"),
    *("ssl.certificate.location", "ssl.certificate.pem", "ssl.key.location", "ssl.key.pem"),
    *("ssl.key.password", "ssl.endpoint.identification.algorithm"),
)


@dataclass(frozen=True)
class Access:
    servers: list[str]
    session_timeout: float
    tls: ssl.SSLContext | None
    mechanism: str | None
    username: str | None
    password: str | None = field(repr=False)
    token: Callable[[], oidc.Bearer] | None = None


def read_access(config: Config) -> Access:
    """Raises a ConfigError for a setting of SASL or TLS that would otherwise be ignored."""
    settings = config.kafka
    protocol = settings.get("security.protocol", "plaintext").lower()
    if protocol not in _PROTOCOLS:
        raise config.error("kafka.security.protocol", f"not a valid choice; {suggest(protocol, _PROTOCOLS)}")
    sasl, tls = protocol.startswith("sasl"), protocol.endswith("ssl")
    for key in settings:
        in_force = (sasl and key.startswith(("sasl.", "enable.sasl."))) or (tls and key.startswith("ssl."))
        if in_force and key not in (*_HONOURED, *oidc.SETTINGS):
            problem = f"the control agent cannot honour it; it takes {', '.join(_HONOURED)}"
            if "oauthbearer" in key:
                problem = f"the control agent cannot honour it; write a function for {tokens.KEY} instead"
            raise config.error(f"kafka.{key}", problem)
    mechanism = None
    if sasl:
        mechanism = (settings.get("sasl.mechanism") or settings.get("sasl.mechanisms") or "GSSAPI").upper()
        if mechanism not in _MECHANISMS:
            problem = f"the control agent cannot use {mechanism}; choose from: {', '.join(_MECHANISMS)}"
            raise config.error("kafka.sasl.mechanism", problem)
        for key in () if mechanism == "OAUTHBEARER" else ("sasl.username", "sasl.password"):
            if not settings.get(key):
                raise config.error(f"kafka.{key}", f"is required for {mechanism}")
    return Access(
        [each.rpartition("://")[2] for each in re.findall(r"[^,\s]+", settings["bootstrap.servers"])],
        deadlines.given(config, "session.timeout.ms") or SESSION_SECONDS,
        _tls_context(config) if tls else None,
        *(mechanism, settings.get("sasl.username"), settings.get("sasl.password")),
        _token(config) if mechanism == "OAUTHBEARER" else None,
    )


def _token(config: Config) -> Callable[[], oidc.Bearer]:
    if not config.kafka.get(tokens.KEY):
        if config.kafka.get("sasl.oauthbearer.method", "").lower() == "oidc":
            return oidc.token_source(config)
        raise config.error(f"kafka.{tokens.KEY}", 'is required, unless sasl.oauthbearer.method is "oidc"')
    try:
        fetch = tokens.token_source(config.kafka[tokens.KEY], config.folder)
    except ValueError as error:
        raise config.error(f"kafka.{tokens.KEY}", error) from None

    def bearer() -> oidc.Bearer:
        token, _, _, extensions = fetch(config.kafka.get("sasl.oauthbearer.config", ""))
        return token, extensions

    return bearer


def _tls_context(config: Config) -> ssl.SSLContext:
    settings, context = config.kafka, oidc.trusting(config, "ssl")
    if settings.get("ssl.endpoint.identification.algorithm", "").lower() == "none":
        context.check_hostname = False
    if settings.get("enable.ssl.certificate.verification", "").lower() in ("false", "f", "0"):
        context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    key = ""
    try:
        if revoked := settings.get(key := "ssl.crl.location"):
            context.load_verify_locations(revoked)
            context.verify_flags |= ssl.VERIFY_CRL_CHECK_LEAF
        if ciphers := settings.get(key := "ssl.cipher.suites"):
            context.set_ciphers(ciphers)
        if identity := sorted(
            k for k in settings if re.fullmatch(r"ssl\.(certificate|key)\.(location|pem)", k)
        ):
            key = " or kafka.".join(identity)
            _load_identity(context, settings)
    except (OSError, ValueError, TypeError) as error:
        raise config.error(f"kafka.{key}", f"cannot be used: {describe(error)}") from None
    return context


def _load_identity(context: ssl.SSLContext, settings: dict[str, str]) -> None:
    # Python reads a key only from a file. This one is private to our user, and gone in a moment.
    with tempfile.NamedTemporaryFile("w") as inline:
        inline.write("\n".join(settings.get(f"ssl.{part}.pem", "") for part in ("certificate", "key")))
        inline.flush()
        certificate, key = (
            settings.get(f"ssl.{part}.location", inline.name) for part in ("certificate", "key")
        )
        # Without a password OpenSSL would ask for one on the terminal.
        context.load_cert_chain(certificate, key, settings.get("ssl.key.password", ""))
