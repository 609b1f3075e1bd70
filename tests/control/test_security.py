"""SASL and TLS, which reach Faust through an adapter, and a broker of the test's own to restart."""

import socket
import subprocess
from contextlib import closing

import psycopg
import pytest
from confluent_kafka.admin import ScramCredentialInfo, ScramMechanism, UserScramCredentialUpsertion

from laneway.ops.stack.service import Site
from laneway.schemas import kafka
from laneway.schemas.config import Config
from laneway.schemas.errors import ConfigError
from laneway.streams.control.security import read_access
from tests.control.test_agent import answered, ask, send, text
from tests.support.deployment import Deployment
from tests.support.waiting import until

PASSWORD = "correct-horse"
SASL = {"security.protocol": "SASL_PLAINTEXT", "sasl.mechanism": "PLAIN", "sasl.username": "u"}
LISTENER = """
listener.security.protocol.map=PLAINTEXT:PLAINTEXT,CONTROLLER:PLAINTEXT,SAFE:SASL_SSL
sasl.enabled.mechanisms=SCRAM-SHA-512
listener.name.safe.scram-sha-512.sasl.jaas.config=org.apache.kafka.common.security.scram.ScramLoginModule \\
    required;
listener.name.safe.ssl.client.auth=required
ssl.keystore.type=PEM
ssl.keystore.location={both}
ssl.truststore.type=PEM
ssl.truststore.location={certificate}
"""


@pytest.mark.quick
@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"security.protocol": "sasl_sl"}, "kafka.security.protocol: .* 'sasl_ssl'"),
        ({"security.protocol": "sasl_ssl"}, "kafka.sasl.mechanism: .* cannot use GSSAPI"),
        (SASL, "kafka.sasl.password: is required"),
        (SASL | {"sasl.oauthbearer.method": "oidc"}, "kafka.sasl.oauthbearer.method: .* cannot honour"),
        (
            {"security.protocol": "ssl", "ssl.keystore.location": "a"},
            "kafka.ssl.keystore.location: .* honour",
        ),
        ({"security.protocol": "ssl", "ssl.ca.location": "absent"}, "kafka.ssl.ca.location: cannot be used"),
        ({"security.protocol": "ssl", "ssl.key.pem": "no key"}, "kafka.ssl.key.pem: cannot be used"),
    ],
)
def test_a_setting_that_cannot_be_honoured_is_refused_by_name(settings, message):
    with pytest.raises(ConfigError, match=message):
        read_access(Config({"name": "shop", "kafka": {"bootstrap.servers": "unused", **settings}}))


def test_the_agent_works_over_scram_and_mutual_tls_and_outlasts_a_restart_of_kafka(
    name, tmp_path, own_stack, make_database, monkeypatch
):
    key, certificate, both = (tmp_path / f"{part}.pem" for part in ("key", "certificate", "both"))
    request = "openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=test -addext subjectAltName=IP:127.0.0.1"
    subprocess.run([*request.split(), "-keyout", key, "-out", certificate], check=True, capture_output=True)
    both.write_text(key.read_text() + certificate.read_text())
    with socket.create_server(("127.0.0.1", 0)) as free:
        address, render = f"127.0.0.1:{free.getsockname()[1]}", Site.render

    def with_listener(site, template):
        file = render(site, template)
        if template == "kafka.properties":
            properties = file.read_text().replace("listeners=", f"listeners=SAFE://{address},")
            file.write_text(properties + LISTENER.format(both=both, certificate=certificate))
        return file

    monkeypatch.setattr(Site, "render", with_listener)
    stack = own_stack("kafka")
    plain = stack.env()["KAFKA_BOOTSTRAP_SERVERS"]
    with closing(
        Deployment(name, tmp_path, make_database(), make_database(), plain, "redis://unused")
    ) as shop:
        admin = kafka.admin(shop.config)
        scram = ScramCredentialInfo(ScramMechanism.SCRAM_SHA_512, 4096)
        user = UserScramCredentialUpsertion("agent", scram, PASSWORD.encode())
        admin.alter_user_scram_credentials([user])["agent"].result()
        shop.init().document["kafka"] |= {
            "bootstrap.servers": address,
            "security.protocol": "SASL_SSL",
            "sasl.mechanism": "SCRAM-SHA-512",
            "sasl.username": "agent",
            "sasl.password": PASSWORD,
            "ssl.ca.location": str(certificate),
            "ssl.certificate.location": str(certificate),
            "ssl.key.pem": key.read_text(),
        }

        def warm_up():  # A new JVM's first handshake can outlast the five seconds that Laneway gives Kafka.
            kafka.admin(shop.config).list_topics(timeout=120)

        warm_up()
        worker = shop.start("control")
        assert ask(shop, "before").status == "done"

        with psycopg.connect(shop.source) as blocker:  # So that Kafka stops with a command in hand.
            blocker.execute("LOCK laneway.commands")
            send(shop, text("during"))
            waiting = "SELECT FROM pg_locks WHERE NOT granted AND relation = 'laneway.commands'::regclass"
            until(lambda: shop.ledger(f"SELECT EXISTS ({waiting})")[0][0])
            stack.stop("kafka")
        stack.start("kafka")
        warm_up()
        worker.logs('"id": "during"')
        assert ask(shop, "after").status == "done"
        assert {each.id for each in answered(shop, "after")} == {"before", "during", "after"}
        assert PASSWORD not in worker.log

        shop.document["kafka"]["sasl.password"] = "not-" + PASSWORD
        refusal = shop.cli("run", expect=1).stderr
        assert "Kafka refused the connection" in refusal
        assert PASSWORD not in refusal
        shop.document["kafka"] = {"bootstrap.servers": plain}
