import json
from contextlib import contextmanager
from urllib.parse import urlsplit
from uuid import uuid4

import httpx

from laneway.sinks.elasticsearch.sink import ElasticsearchSink
from laneway.testing.contract import WRONG_PASSWORD
from tests.sinks.backends.opensearch import INDEX, OpenSearchBackend
from tests.support.waiting import until


class ElasticsearchBackend(OpenSearchBackend):
    sink = ElasticsearchSink
    service = "elasticsearch"

    @property
    def bare_url(self):
        return self.proxy.url.replace(urlsplit(self.proxy.url).netloc.rpartition("@")[0] + "@", "")

    def update_all(self):
        """This build has no `_update_by_query`."""
        for id in self.ids():
            self.call("POST", f"/{INDEX}/_update/{id}", {"doc": {}, "detect_noop": False})

    def user(self, names, privileges):
        """The options for a new user with one role. The server looks at its files every five seconds."""
        config, name = self.stack.directory / self.service / "home" / "config", f"user{uuid4().hex}"
        role = {"indices": [{"names": names, "privileges": privileges}]}
        credential = (config / "users").read_text().split()[0].partition(":")[2]
        for file, line in {
            "roles.yml": f"{name}: {json.dumps(role)}",
            "users_roles": f"{name}:{name}",
            "users": f"{name}:{credential}",
        }.items():
            with (config / file).open("a") as stream:
                print(line, file=stream)
        login = name, urlsplit(self.proxy.url).password
        until(
            lambda: (
                names[0]
                in httpx.get(f"{self.bare_url}/_security/user/_privileges", auth=login, trust_env=False).text
            ),
            60,
        )
        return dict(zip(("user", "password"), login, strict=True))

    @contextmanager
    def outage(self, kind):
        if kind == "password":
            yield {"user": "laneway", "password": WRONG_PASSWORD}
        else:
            with super().outage(kind) as changes:
                yield changes
