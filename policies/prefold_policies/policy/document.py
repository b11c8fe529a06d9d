"""The shape of a whole policy file."""

import hashlib
import re
from typing import Annotated, Literal, TypeVar
from urllib.parse import urlsplit

from pydantic import AfterValidator, BeforeValidator, Field, GetJsonSchemaHandler, GetPydanticSchema
from pydantic.json_schema import JsonSchemaValue
from pydantic_core import CoreSchema

from prefold_policies.policy.settings import Settings
from prefold_policies.prompt.conversation import Api
from prefold_policies.prompt.models import ModelProfile
from prefold_policies.section import NamePattern, Section

FORMAT_VERSION = 1
DEFAULT_TENANT = "default"

T = TypeVar("T")


def _listed(value: object) -> object:
    return value if isinstance(value, list | tuple) else [value]


def _item_or_list(schema: CoreSchema, handler: GetJsonSchemaHandler) -> JsonSchemaValue:
    as_list = handler(schema)
    return {"anyOf": [as_list["items"], as_list]}


def _spelled(pattern: str, complaint: str) -> AfterValidator:
    """The complaint never quotes the value, which may be a key pasted in the wrong place."""

    def check(value: str) -> str:
        if not re.fullmatch(pattern, value):
            raise ValueError(complaint)
        return value

    return AfterValidator(check)


def _base_url(value: str) -> str:
    try:
        url = urlsplit(value)
        is_valid = url.scheme in ("http", "https") and url.hostname and url.port != 0 and not re.search(r"\s", value)
    except ValueError:  # its message quotes the URL
        is_valid = False
    if not is_valid:
        raise ValueError("must be a URL such as https://api.openai.com")
    if "@" in url.netloc or url.query or url.fragment:
        raise ValueError("must hold no password, query or fragment; a key goes in `api_key_env`")
    return value.rstrip("/")


def _of_a_key(digest: str) -> str:
    if digest == hashlib.sha256(b"").hexdigest():
        raise ValueError("is the hash of an empty key; was the variable set when you hashed it?")
    return digest


def _fraction(value: object) -> object:
    """An empty `share:` must not give a trial to everyone."""
    if value is None or isinstance(value, bool) or "%" in str(value):
        raise ValueError("must be a number from 0 to 1, such as 0.1 for a tenth")
    return value


def _known_version(value: int) -> int:
    if value != FORMAT_VERSION:
        raise ValueError(f"this prefold reads version {FORMAT_VERSION}; a newer file needs a newer prefold")
    return value


OneOrMore = Annotated[
    tuple[T, ...], BeforeValidator(_listed), GetPydanticSchema(get_pydantic_json_schema=_item_or_list)
]
Name = Annotated[
    str, _spelled(r"[^\x00-\x1f\x7f*]{1,128}", "a name has 1 to 128 characters, with no `*` or control character")
]
ModelPattern = Annotated[
    str, _spelled(r"[^\x00-\x1f\x7f]{1,128}", "a name has 1 to 128 characters, with no control character")
]
KeyHash = Annotated[
    str,
    _spelled("[0-9a-fA-F]{64}", "must be a key's SHA-256 in 64 hexadecimal digits, as `prefold key new` prints it"),
    AfterValidator(str.lower),
    AfterValidator(_of_a_key),
]
Variable = Annotated[
    str, _spelled(r"[A-Za-z_][A-Za-z0-9_]*", "must be the bare name of an environment variable, such as OPENAI_API_KEY")
]
KeyHeader = Literal["authorization", "x-api-key", "api-key", "x-goog-api-key"]


class Upstream(Section):
    url: Annotated[str, AfterValidator(_base_url)] = Field(description="The base URL, with or without a final `/v1`.")
    api_key_env: Variable | None = Field(
        None, description="The environment variable that holds the provider's key. If unset, callers bring their own."
    )
    api_key_header: KeyHeader | None = Field(
        None, description="The header that carries that key. If unset, the API's usual one, or `api-key` for Azure."
    )
    credentials: Literal["aws", "google"] | None = Field(
        None, description="In place of a key, sign with the identity that prefold's environment has in this cloud."
    )
    apis: OneOrMore[Api] | None = Field(None, description="The APIs that it serves; all if unset.")
    models: OneOrMore[NamePattern] | None = Field(
        None, description="The models that it serves; all if unset. `*` matches."
    )

    @property
    def holds_credentials(self) -> bool:
        return bool(self.api_key_env or self.credentials)


class Tenant(Section):
    key_sha256: OneOrMore[KeyHash] = Field(description="The SHA-256 of each key that the tenant may use.")
    upstream: OneOrMore[str] = Field(
        (), description="Names from `upstreams`; the first that serves a request gets it. If unset, `--upstream`."
    )


class ModelEntry(ModelProfile):
    like: str | None = Field(None, min_length=1, description="A model whose profile, price and rules this one shares.")


class Match(Section):
    tenant: OneOrMore[str] | None = Field(None, description="Tenant names; `*` matches.")
    principal: OneOrMore[str] | None = Field(None, description="Values of `Prefold-Principal`; `*` matches.")
    model: OneOrMore[str] | None = Field(None, description="Model names; `*` matches.")
    api: OneOrMore[Api] | None = Field(None, description="APIs.")
    share: Annotated[float | None, BeforeValidator(_fraction)] = Field(
        None, ge=0, le=1, description="This share of conversations, such as 0.1; the same ones on every turn."
    )


class Rule(Section):
    name: Name | None = Field(None, description="What audit records call it; `rule-3` for the third if unset.")
    match: Match = Field(Match(), description="A request must meet every condition given.")
    set: Settings = Field(description="Any of the settings under `defaults`.")


class PolicyDocument(Section):
    """A prefold policy."""

    version: Annotated[int, AfterValidator(_known_version)] = Field(FORMAT_VERSION, description="The file's format.")
    upstreams: dict[Name, Upstream] = Field({}, description="Providers that tenants can reach, by name.")
    tenants: dict[Name, Tenant] = Field({}, description="Callers, by name. Once present, only their keys get in.")
    unknown_keys: Literal["reject", "forward"] = Field(
        "reject", description="`forward` lets other keys through as the tenant `default`, never with a held key."
    )
    defaults: Settings = Field(Settings(), description="The settings of every request, unless a rule says otherwise.")
    models: dict[ModelPattern, ModelEntry] = Field(
        {}, description="Deployment names, and models that prefold does not know; `*` matches."
    )
    rules: tuple[Rule, ...] = Field((), description="In order; a later match overrides, but guards add up.")

    @property
    def admits_unknown_keys(self) -> bool:
        """A `tenants` section that has lost its last entry still keeps everyone out."""
        return "tenants" not in self.model_fields_set or self.unknown_keys == "forward"

    @property
    def tenant_names(self) -> list[str]:
        """Every tenant that a request can have."""
        return [*self.tenants, DEFAULT_TENANT] if self.admits_unknown_keys else [*self.tenants]

    @property
    def rule_names(self) -> list[str]:
        return [rule.name or f"rule-{number}" for number, rule in enumerate(self.rules, 1)]
