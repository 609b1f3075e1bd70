from contextlib import closing

import httpx
import pytest

from laneway.outbox.relays.debezium import connect


@pytest.mark.quick
def test_reading_the_properties_waits_as_long_as_a_change_does(monkeypatch):
    """They queue behind the starts and stops of other connectors, and a status does not."""
    limits = {}

    def answer(_, request):
        limits[request.url.path.rpartition("/")[2]] = request.extensions["timeout"]["read"]
        return httpx.Response(404)

    monkeypatch.setattr(httpx.HTTPTransport, "handle_request", answer)
    with closing(connect.Connector("http://127.0.0.1:1", "shop")) as connector:
        assert connector.status().state == "MISSING"
    assert limits == {"status": connect.READ_SECONDS, "config": connect.CHANGE_SECONDS}


@pytest.mark.quick
def test_a_reset_of_the_offsets_outlasts_an_abandoned_transaction(monkeypatch):
    """Connect answers it only when Kafka has aborted that, after a minute."""
    answered = []

    def answer(_, request):
        if request.url.path.endswith("/offsets") and request.extensions["timeout"]["read"] <= 60:
            raise httpx.ReadTimeout("timed out")
        answered.append((request.method, request.url.path))
        return httpx.Response(404)

    monkeypatch.setattr(httpx.HTTPTransport, "handle_request", answer)
    with closing(connect.Connector("http://127.0.0.1:1", "shop")) as connector:
        connector.forget()
    assert answered[-1] == ("DELETE", "/connectors/shop/offsets")
