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
