"""Whether a call was sent, on connections that are refused, cut, slow, stale, encrypted or proxied."""

import asyncio
import socket
import ssl
import subprocess
from contextlib import contextmanager, suppress
from urllib.parse import urlsplit

import h11
import pytest

from laneway.sinks.base import Reject, Retry, Unavailable, Uncertain
from laneway.sinks.effect import Reply
from tests.sinks.http.conftest import intent
from tests.support.crm import Crm, CrmProcess, Fault

pytestmark = pytest.mark.quick
OK = b'HTTP/1.1 200 OK\r\nContent-Length: 9\r\n\r\n{"id": 7}'
CHUNKED = b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n"


def at(url):
    return {"url": f"{url}/contacts", "id": "id"}


@contextmanager
def silent(listening):
    """A port of our own that refuses connections, or takes them and says nothing."""
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        if listening:
            held.listen()
        yield f"127.0.0.1:{held.getsockname()[1]}"


@pytest.fixture
def serve(target):
    """Serves `handle(head, reader, writer)` for each connection, on the sinks' own loop."""
    run, servers, tasks = target().run, [], []

    def start(handle):
        async def each(reader, writer):
            tasks.append(asyncio.current_task())
            with suppress(OSError, asyncio.IncompleteReadError, asyncio.CancelledError):
                await handle(await reader.readuntil(b"\r\n\r\n"), reader, writer)
            writer.close()

        servers.append(run(asyncio.start_server(each, "127.0.0.1", 0)))
        return f"http://127.0.0.1:{servers[-1].sockets[0].getsockname()[1]}"

    async def stop():
        for each in servers:
            each.close()
        await asyncio.gather(*[task for task in tasks if task.cancel()])

    yield start
    run(stop())


@pytest.fixture
def secure(tmp_path):
    pem, key = tmp_path / "ca.pem", tmp_path / "key.pem"
    command = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=crm -addext"
    arguments = [*command.split(), "subjectAltName=IP:127.0.0.1", "-out", pem, "-keyout", key]
    subprocess.run(arguments, check=True, capture_output=True)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(pem, key)
    with Crm(tls=tls) as server:
        yield server, str(pem)


def test_what_fails_before_sending_is_unavailable(target, monkeypatch):
    with silent(listening=False) as address:
        assert target(create=at(f"http://{address}")).fails(Unavailable).code == "unreachable"
        assert target(proxy=f"http://{address}").fails(Unavailable).code == "unreachable"
    with silent(listening=True) as address:  # The handshake never ends.
        assert target(create=at(f"https://{address}"), timeout="200ms").fails(Unavailable).code == "timeout"

    def unknown(*_):
        raise socket.gaierror(socket.EAI_NONAME, "Name or service not known")

    monkeypatch.setattr(socket, "getaddrinfo", unknown)
    assert "not known" in str(target(create=at("http://crm.invalid")).fails(Unavailable))


def test_certificates_are_checked(target, secure):
    server, pem = secure
    assert "set ca_file" in str(target(create=at(server.url)).fails(Unavailable))
    assert "ca_file" in str(target(create=at(server.url), ca_file=f"{pem}.absent").fails(Unavailable))
    assert server.calls == []
    assert target(create=at(server.url), ca_file=pem).send().remote_id in server.records["contacts"]


def test_what_fails_after_sending_is_uncertain_and_is_not_sent_again(target, crm):
    contacts = target()
    for drop in "before", "after", "midway":
        contacts.send()  # So that the next is on a used connection, which many clients would retry.
        crm.script(Fault(drop=drop))
        contacts.fails(Uncertain)
    assert [call.action for call in crm.calls[1::2]] == [None, "create", "create"]
    assert len(crm.calls) == 6
    crm.script(Fault(drop="midway"), Fault(422, drop="midway"))
    assert contacts.send({}, crm.calls[0].id) == Reply()
    contacts.fails(Reject)
    crm.script(Fault(hang="after"))
    assert "timeout" in str(target(timeout="2s").fails(Uncertain))


def test_the_late_reply_to_a_cancelled_call_answers_no_other(target, crm):
    contacts = target()
    crm.script(Fault(hang="after"))

    async def cancel():
        task = asyncio.create_task(contacts.asend(intent()))
        while not crm.hanging:
            await asyncio.sleep(0.001)
        task.cancel()
        await asyncio.wait([task])

    contacts.run(cancel())
    crm.hook = lambda call: crm.hanging.pop()()
    assert contacts.send().remote_id == crm.calls[1].id


def test_an_idle_connection_is_not_used_once_it_is_old_or_closed(target, crm):
    brief, patient = target(keep_alive="1ms"), target(keep_alive="1h")
    brief.send()
    brief.run(asyncio.sleep(0.002))
    brief.send()
    patient.send()
    patient.send()
    crm.disconnect()
    patient.send()
    assert [call.connection for call in crm.calls] == [1, 2, 3, 3, 4]


def test_concurrent_calls_each_get_their_own_reply(target):
    with CrmProcess(latency=0.01) as server:
        contacts = target(create=at(server.url), keep_alive="1h")
        server.script(Fault(422))
        replies = contacts.together(64) + contacts.together(64)
        assert [type(reply) for reply in replies].count(Reject) == 1
        ids = {reply.remote_id for reply in replies if isinstance(reply, Reply)}
        assert ids == set(server.records["contacts"]) == {call.id for call in server.applied("create")}
        assert (len(ids), server.count) == (127, 128)
        assert len({call.connection for call in server.calls}) <= 64


@pytest.mark.parametrize(
    ("reply", "understood"),
    [
        (
            CHUNKED + b'4\r\n{"id\r\n5\r\n": 7}\r\n0\r\nA: b\r\n\r\n',
            True,
        ),
        (b'HTTP/1.0 200 OK\r\n\r\n{"id": 7}', True),
        (b"HTTP/1.1 100 Continue\r\n\r\nHTTP/1.1 103 Hints\r\nContent-Encoding: br\r\n\r\n" + OK, True),
        (OK.replace(b"OK", b"OK\r\nConnection: close"), True),
        (OK + OK.replace(b"7", b"8"), True),
        (CHUNKED + b'9\r\n{"id": 7}\r\n', False),
        (OK.replace(b"9", b"10"), False),
        (b"HTTP/1.1 101 Switching\r\nConnection: upgrade\r\nUpgrade: other\r\n\r\n", False),
        (b"220 mail ready\r\n", False),
        (OK.replace(b"OK", b"OK\r\nContent-Length: 8"), False),
        (CHUNKED + b'9 \r\n{"id": 7}\r\n', False),
        (OK.replace(b"OK", b"OK" + b"\r\nA: b" * 200_000), False),
    ],
    ids=range(12),
)
def test_the_framings_of_a_reply(target, serve, reply, understood):
    async def answer(head, reader, writer):
        await reader.readexactly(2)
        writer.write(reply)
        await writer.drain()

    contacts = target(create=at(serve(answer)))
    assert contacts.send() == Reply("7") if understood else contacts.fails(Uncertain)


BODY = b'4\r\n{"id\r\n5\r\n": 7}\r\n0\r\n\r\n'
ODD_REPLIES = [
    OK.replace(b"\r\n", b"\n"),
    OK.replace(b" OK", b""),
    OK.replace(b"1.1", b"1.2"),
    OK.replace(b"9", b"9, 9"),
    OK.replace(b"9", b"9\t"),
    OK + b"\r\nmore",
    *(
        OK.replace(b"OK", b"OK\r\n" + line)
        for line in (
            b"Content-Length: 9",
            b"A: b\r\n c",
            b"A: \x01\x7f",
            b"Connection: upgrade\r\nUpgrade: h2",
        )
    ),
    b"HTTP/1.1 100 Continue\n\n" + OK,
    b'HTTP/1.1 200 OK\n\n{"id": 7}',
    CHUNKED.replace(b"OK", b"OK\r\nContent-Length: 3") + BODY,
    CHUNKED.replace(b"chunked", b"Chunked\t") + BODY,
    CHUNKED.replace(b"chunked", b"chunked\t ") + BODY,
    CHUNKED + BODY.replace(b"5", b"5  "),
    CHUNKED + BODY.replace(b"5", b"5;a b"),
    CHUNKED + BODY.replace(b"0\r\n", b"0\r\nA: b\n"),
]


@pytest.mark.parametrize("piece", [1, 1000])
def test_a_reply_that_h11_accepts_is_understood(target, serve, piece):
    async def answer(head, reader, writer):
        await reader.readexactly(2)
        for start in range(0, len(reply), piece):
            writer.write(reply[start : start + piece])
            await asyncio.sleep(0)

    url, refused = serve(answer), []
    for reply in ODD_REPLIES:
        reference = h11.Connection(h11.CLIENT)
        reference.send(h11.Request(method="GET", target="/", headers=[("host", "crm")]))
        reference.receive_data(reply)
        reference.receive_data(b"")
        body = b""
        while not isinstance(event := reference.next_event(), h11.EndOfMessage):
            body += getattr(event, "data", b"")
        assert body == b'{"id": 7}'
        try:
            assert target(create=at(url)).send() == Reply("7")
        except Uncertain:
            refused.append(reply)
    assert refused == []


def test_a_misdirected_call_is_not_repeated_on_its_connection(target, crm):
    contacts = target(keep_alive="1h")
    crm.script(Fault(421))
    contacts.fails(Retry)
    contacts.send()
    assert [call.connection for call in crm.calls] == [1, 2]


def test_a_reply_that_trickles_or_never_ends_is_bounded(target, serve):
    def endless(piece):
        async def answer(head, reader, writer):
            writer.write(b"HTTP/1.1 200 OK\r\n\r\n")
            while True:
                writer.write(piece)
                await writer.drain()
                await asyncio.sleep(0.01)

        return at(serve(answer))

    assert "timeout" in str(target(create=endless(b" "), timeout="1s").fails(Uncertain))
    assert "max_response" in str(target(create=endless(b" " * 500_000)).fails(Uncertain))


def test_a_proxy_is_used_only_when_asked_for(target, serve, crm, secure, monkeypatch):
    server, pem = secure
    asked, refusing = [], []

    async def copy(reader, writer):
        while data := await reader.read(65536):
            writer.write(data)
        writer.close()

    async def relay(head, reader, writer):
        method, address, _ = head.decode().split(" ", 2)
        asked.append((method, address))
        if refusing or method != "CONNECT":
            await reader.readexactly(0 if refusing else 2)
            writer.write(b"HTTP/1.1 502 No\r\nContent-Length: 0\r\n\r\n" if refusing else OK)
            return
        upstream = await asyncio.open_connection("127.0.0.1", server.port)
        writer.write(b"HTTP/1.1 200 OK\r\n\r\n")
        await asyncio.gather(copy(reader, upstream[1]), copy(upstream[0], writer))

    proxy = serve(relay)
    for name in "http_proxy", "https_proxy":
        monkeypatch.setenv(name, proxy)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    target(proxy="environment").send()
    monkeypatch.setenv("no_proxy", "")
    target().send()
    assert (asked, len(crm.calls)) == ([], 2)

    assert target(proxy="environment").send() == Reply("7")
    tunnelled = target(create=at(server.url), ca_file=pem, proxy=proxy)
    assert tunnelled.send().remote_id in server.records["contacts"]
    assert asked == [("POST", f"{crm.url}/contacts"), ("CONNECT", urlsplit(server.url).netloc)]
    server.script(Fault(drop="after"))
    tunnelled.fails(Uncertain)
    refusing.append(True)
    tunnelled.fails(Unavailable)
