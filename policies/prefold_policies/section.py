"""The base of every mapping in a policy file."""

import re
from functools import cached_property
from typing import Annotated, Self

from pydantic import AfterValidator, BaseModel, ConfigDict, ValidationInfo, field_validator

from prefold_policies.prompt.item import Digest, digest_of

_INTEGERS = (int, int | None)


def _one_name(value: str) -> str:
    if not value.strip() or re.search("[,，、]", value):
        raise ValueError("must be one name, or it would match nothing; give each name an entry of its own")
    return value


NamePattern = Annotated[str, AfterValidator(_one_name)]  # of a tool or a model


class Section(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    @field_validator("*", mode="before")
    @classmethod
    def _no_point_in_an_integer(cls, value: object, info: ValidationInfo) -> object:
        """pydantic reads "64.000" as 64, which is not what half of Europe means by it."""
        if isinstance(value, str) and "." in value and cls.model_fields[str(info.field_name)].annotation in _INTEGERS:
            raise ValueError("must be a whole number, such as 64000")
        return value

    @cached_property
    def fingerprint(self) -> Digest:
        """Equal for equal settings, in any process: the part of a memo or cache key that stands for them."""
        return digest_of(self.model_dump_json().encode())

    def overlaid(self, other: "Section") -> Self:
        """This, with each value that `other` spells out. Sections merge; a list or a scalar replaces."""
        values = {name: getattr(self, name) for name in self.model_fields_set}
        for name in other.model_fields_set & type(self).model_fields.keys():
            old, new = getattr(self, name), getattr(other, name)
            values[name] = old.overlaid(new) if isinstance(old, Section) and isinstance(new, Section) else new
        return type(self)(**values)
