"""A DSN's TLS settings, in the terms in which Debezium's driver protects a connection as libpq does."""

from collections.abc import Collection, Mapping

from ....runtime.errors import LanewayError

KEY_PASSWORD = "${env:LANEWAY_POSTGRES_SSLPASSWORD}"
_RENAMED = {
    "sslmode": "sslmode",
    "sslrootcert": "sslrootcert",
    "sslcert": "sslcert",
    "sslkey": "sslkey",
    "sslpassword": "sslpassword",
    "sslnegotiation": "sslNegotiation",
    "channel_binding": "channelBinding",
    "gssencmode": "gssEncMode",
    "require_auth": "requireAuth",
}
_JAVA_ONLY = ("sslcrl", "sslcrldir", "ssl_min_protocol_version", "ssl_max_protocol_version")


def tls_properties(
    given: Mapping[str, str], overridden: Collection[str], store_password: bool
) -> dict[str, str]:
    found = {theirs: given[ours] for ours, theirs in _RENAMED.items() if given.get(ours)}
    if "sslpassword" in found and not store_password:
        found["sslpassword"] = KEY_PASSWORD
    if found.get("sslrootcert") == "system":  # The driver would look for a file of that name.
        del found["sslrootcert"]
        found["sslmode"] = "verify-full"
        if not {"database.sslrootcert", "database.sslfactory"} & set(overridden):
            if "sslcert" in found:
                raise LanewayError(
                    "Debezium cannot use sslrootcert=system together with sslcert; under [relay.connector], "
                    'set "database.sslrootcert" to a file of root certificates that Connect can read'
                )
            found["sslfactory"] = "org.postgresql.ssl.DefaultJavaSSLFactory"
    elif (
        "sslrootcert" in found and found.get("sslmode") == "require"
    ):  # libpq then verifies, and it would not.
        found["sslmode"] = "verify-ca"
    return {f"database.{key}": value for key, value in found.items()}


def left_to_java(given: Mapping[str, str]) -> list[str]:
    """The settings for which the driver has no property."""
    return [key for key in _JAVA_ONLY if given.get(key)]
