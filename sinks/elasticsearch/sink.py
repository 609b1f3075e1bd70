"""Elasticsearch has the same documents, versions and bulk requests as OpenSearch. It adds API keys."""

import re
from typing import Self
from urllib.parse import urlsplit

from pydantic import Field, model_validator

from ...schemas.config.settings import Text
from ..opensearch.index import OpenSearchOptions
from ..opensearch.sink import OpenSearchSink


class ElasticsearchOptions(OpenSearchOptions):
    api_key: Text | None = Field(None, repr=False, description="The encoded key, in place of a user.")

    @model_validator(mode="after")
    def _one_login(self) -> Self:
        if self.api_key and (self.user or urlsplit(self.url).username):
            raise ValueError("give either api_key or a user, not both")
        if self.api_key and not re.fullmatch(r"[\w+/=-]+", self.api_key, re.ASCII):
            raise ValueError("api_key must be the key's encoded form, which is base64 on one line")
        return self

    def authorization(self) -> str | None:
        return f"ApiKey {self.api_key}" if self.api_key else super().authorization()


class ElasticsearchSink(OpenSearchSink):
    Options = ElasticsearchOptions
