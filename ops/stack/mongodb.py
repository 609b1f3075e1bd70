"""MongoDB as a replica set of one, since a standalone server has no transactions."""

import os
from pathlib import Path

from ...runtime.errors import LanewayError
from . import cache, ports
from .process import Command
from .service import HOST, Service, Site

REPLICA_SET = "laneway"


class MongoDB(Service):
    parameters: tuple[str, ...] = (
        "diagnosticDataCollectionEnabled=false",
        "shutdownTimeoutMillisForSignaledShutdown=0",
    )

    def install(self) -> Path:
        try:
            import pymongo  # noqa: F401
        except ImportError:
            raise LanewayError("Setting up MongoDB needs its client library: pip install pymongo") from None
        return cache.conda("mongodb", "mongodb=8.3.7") / "bin" / "mongod"

    def prepare(self, site: Site) -> Command:
        (site.directory / "data").mkdir(exist_ok=True)
        options = [f"--bind_ip={HOST}", f"--port={site.ports['client']}", "--nounixsocket", "--dbpath=data"]
        options += [f"--replSet={REPLICA_SET}", "--oplogSize=256", "--wiredTigerCacheSizeGB=0.5", "--quiet"]
        options += [f"--setParameter={parameter}" for parameter in self.parameters]
        return Command([self.install(), *options], site.directory, {"PATH": os.defpath, "LC_ALL": "C"})

    def ready(self, site: Site) -> bool:
        from pymongo import MongoClient
        from pymongo.errors import PyMongoError

        if not ports.listening(site.ports["client"]):
            return False  # The client would wait for it.
        address = site.address
        try:
            with MongoClient[dict[str, object]](address, directConnection=True, timeoutMS=5000) as client:
                hello = client.admin.command("hello")
                if hello["isWritablePrimary"]:
                    return True
                members = [{"_id": 0, "host": address}]
                stored = client.local["system.replset"].find_one()
                if stored is None:
                    client.admin.command("replSetInitiate", {"_id": REPLICA_SET, "members": members})
                elif "setName" not in hello and address not in str(stored["members"]):
                    # The server has moved to another port, and does not find itself in its own set.
                    client.admin.command("replSetReconfig", {**stored, "members": members}, force=True)
        except PyMongoError:
            pass
        return False

    def env(self, site: Site) -> dict[str, str]:
        return {"MONGODB_URL": f"mongodb://{site.address}/app?directConnection=true"}
