"""The keys of a target with `sink = "http"`."""

import base64
import re
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from ...schemas.config.settings import AnyCase, Name, Settings, Text, default
from ...schemas.config.units import Duration, Size
from ..effect_options import EffectOptions
from ..options import matching

_FRAMING = ("host", "content-length", "transfer-encoding", "connection", "upgrade", "expect")
_CREDENTIALS = {
    "bearer": (("token",), ()),
    "basic": (("username",), ("password",)),
    "oauth2": (("token_url", "client_id", "client_secret"), ("scope", "params", "client_auth")),
}


def _header_name(name: str) -> str:
    if not re.fullmatch(r"[A-Za-z0-9!#$%&'*+.^_`|~-]+", name):
        raise ValueError("a header's name is letters, digits and '-', without a colon or a space")
    if name.lower() in _FRAMING:
        raise ValueError("the sink sets this header itself; remove it")
    return name


def _secrets(value: Any) -> list[bytes]:
    try:
        texts = [each.strip().removeprefix("whsec_") for each in ([value] if type(value) is str else value)]
        keys = [base64.b64decode(text + "=" * (-len(text) % 4), validate=True) for text in texts]
    except (ValueError, TypeError, AttributeError):
        keys = []
    if not keys or min(map(len, keys)) < 16:
        raise ValueError('write "whsec_" and at least 16 bytes in base64, as `openssl rand -base64 32` gives')
    return keys


Verdict = Literal["applied", "retry", "reject", "unavailable", "throttled", "uncertain"]
_STATUS = matching(
    r"[2-5]([0-9]{2}|xx)", "write a status from 200 to 599, such as 409, or a class, such as 5xx"
)
OnStatus = dict[Annotated[str, AnyCase, BeforeValidator(str), _STATUS], Annotated[Verdict, AnyCase]]
HeaderName = Annotated[str, AfterValidator(_header_name)]
HeaderValue = Annotated[str, matching(r"[ -~]*", "a header holds only printable ASCII, on one line")]
Trimmed = Annotated[Text, AfterValidator(str.strip)]
Method = Annotated[
    Literal["GET", "POST", "PUT", "PATCH", "DELETE"],
    BeforeValidator(lambda value: value.strip().upper() if isinstance(value, str) else value),
]


class CallOptions(Settings):
    url: Trimmed = Field(description="A template. Its scheme, host and port are fixed.")
    method: Method | None = Field(None, description="Default: the usual one for the call.")
    headers: dict[HeaderName, HeaderValue] = Field(default_factory=dict, description="Templates.")
    body: Any = Field(None, description="A structure of templates.")
    encoding: Annotated[Literal["json", "form"], AnyCase] = Field("json", description="Of the body.")
    id: Trimmed | None = Field(None, description="Where the reply holds the remote id.")
    result: dict[Text, Trimmed] = Field(default_factory=dict, description="Values to keep from the reply.")
    repeatable: bool | None = Field(None, description="Sending it twice does no harm. Default: PUT, DELETE.")
    on_status: OnStatus = Field(default_factory=dict, description="What a status means for this call.")


class WebhookOptions(CallOptions):
    encoding: Annotated[Literal["json"], AnyCase] = "json"
    secret: Annotated[list[bytes], BeforeValidator(_secrets)] = Field(description="One, or several.")


class AuthOptions(Settings):
    kind: Annotated[Literal["bearer", "basic", "oauth2"], AnyCase]
    token: HeaderValue = ""
    username: str = ""
    password: str = ""
    token_url: str = ""
    client_id: str = ""
    client_secret: str = ""
    scope: str = ""
    params: dict[str, str] = Field(default_factory=dict, description="More fields for the token request.")
    client_auth: Annotated[Literal["basic", "body"], AnyCase] = "basic"

    @model_validator(mode="after")
    def _fits_its_kind(self) -> Self:
        required, optional = _CREDENTIALS[self.kind]
        if stray := sorted(self.model_fields_set - {"kind", *required, *optional}):
            raise ValueError(
                f"{self.kind} takes no {stray[0]}; its keys are {', '.join(required + optional)}"
            )
        if missing := [key for key in required if not getattr(self, key).strip()]:
            raise ValueError(f"{self.kind} needs {missing[0]}, which is missing or empty")
        if ":" in self.username:
            raise ValueError("a username cannot hold ':'; give the password under its own key")
        return self


class HttpOptions(EffectOptions):
    create: CallOptions | None = Field(None, description="For a record that has no link.")
    update: CallOptions | None = Field(None, description="For a record that has one.")
    upsert: CallOptions | None = Field(None, description="One call in place of those two.")
    delete: CallOptions | None = Field(None, description="For a deleted record.")
    lookup: CallOptions | None = Field(None, description="Finds what an uncertain create made.")
    associations: dict[Name, CallOptions] = Field(default_factory=dict, description="Follow-up calls.")
    webhook: WebhookOptions | None = Field(None, description="One signed call for every event.")
    auth: AuthOptions | None = Field(None, description="Credentials for every call.")
    headers: dict[HeaderName, HeaderValue] = Field(default_factory=dict, description="For every call.")
    on_status: OnStatus = Field(default_factory=dict, description="What a status means.")
    idempotency_header: HeaderName = Field("Idempotency-Key", description="Carries the key.")
    max_response: Size = default("1MiB", "The most that is read of a reply.")
    keep_alive: Duration = default("1s", "How long an idle connection may be used again.")
    ca_file: Trimmed | None = Field(None, description="The authorities to trust, in place of the usual.")
    proxy: Trimmed | None = Field(None, description='An address, or "environment".')

    @model_validator(mode="after")
    def _calls_fit_together(self) -> Self:
        given = [name for name in ("create", "upsert", "webhook") if getattr(self, name)]
        if len(given) != 1:
            raise ValueError(
                'give one of create, upsert and webhook, as in create = { url = "...", id = "id" }'
            )
        excluded = {"upsert": ["update"], "webhook": ["update", "delete", "lookup", "associations"]}
        if stray := [name for name in excluded.get(given[0], ()) if getattr(self, name)]:
            raise ValueError(f"{stray[0]} does not go with {given[0]}; remove one of them")
        return self
