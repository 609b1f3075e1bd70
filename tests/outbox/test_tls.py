"""test_failover.py runs Debezium over TLS. These are the settings that its driver would misread."""

import pytest
from psycopg.conninfo import conninfo_to_dict

from laneway.outbox.relays.debezium.tls import tls_properties
from laneway.runtime.errors import LanewayError

JVM = "org.postgresql.ssl.DefaultJavaSSLFactory"


@pytest.mark.parametrize(
    ("dsn", "overridden", "wanted"),
    [
        ("sslrootcert=system", [], {"sslmode": "verify-full", "sslfactory": JVM}),
        (
            "sslrootcert=system sslcert=c",
            ["database.sslrootcert"],
            {"sslmode": "verify-full", "sslcert": "c"},
        ),
        ("sslmode=require sslrootcert=ca", [], {"sslmode": "verify-ca", "sslrootcert": "ca"}),
        ("sslmode=require channel_binding=require", [], {"sslmode": "require", "channelBinding": "require"}),
        ("sslpassword=hunter22", [], {"sslpassword": "${env:LANEWAY_POSTGRES_SSLPASSWORD}"}),
    ],
)
def test_the_driver_is_told_what_libpq_does(dsn, overridden, wanted):
    found = tls_properties(conninfo_to_dict(dsn), overridden, store_password=False)
    assert found == {f"database.{key}": value for key, value in wanted.items()}


def test_a_client_certificate_is_not_silently_left_out():
    with pytest.raises(LanewayError, match=r"database\.sslrootcert"):
        tls_properties({"sslrootcert": "system", "sslcert": "c"}, [], store_password=False)
