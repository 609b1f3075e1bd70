"""The optional MongoDB and MinIO services."""

import threading
from ipaddress import ip_address
from socketserver import BaseRequestHandler, TCPServer
from urllib.parse import urlsplit

import psutil
import pytest
from pymongo import MongoClient


class Squatter(TCPServer):
    """Hangs up at once. MongoDB asks at its old address, and would wait 30 s for a silent one."""

    allow_reuse_address = True


@pytest.mark.parametrize(("service", "variable"), [("mongodb", "MONGODB_URL"), ("minio", "S3_ENDPOINT")])
def test_it_listens_on_one_port_of_loopback(own_stack, service, variable):
    stack = own_stack(service)
    sockets = psutil.Process(stack.pid(service)).net_connections()
    listeners = [each.laddr for each in sockets if each.status == psutil.CONN_LISTEN]
    assert {port for _, port in listeners} == {urlsplit(stack.env()[variable]).port}
    assert all(ip_address(host).is_loopback for host, _ in listeners)


def test_mongodb_keeps_its_data_when_it_moves_to_another_port(own_stack):
    stack = own_stack("mongodb")
    old = stack.env()["MONGODB_URL"]
    with MongoClient(old) as client:
        client.app.notes.insert_one({"_id": 1})
    stack.down()
    with Squatter(("127.0.0.1", urlsplit(old).port), BaseRequestHandler) as squatter:
        threading.Thread(target=squatter.serve_forever, daemon=True).start()
        stack.up(["mongodb"])
        squatter.shutdown()
    with MongoClient(stack.env()["MONGODB_URL"]) as client:
        client.app.notes.insert_one({"_id": 2})
        assert client.app.notes.distinct("_id") == [1, 2]
    assert stack.env()["MONGODB_URL"] != old
