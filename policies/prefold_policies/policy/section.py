"""The base of every mapping in a policy file."""

from functools import cached_property

from pydantic import BaseModel, ConfigDict

from prefold_policies.conversation import Digest, digest_of


class Section(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")

    @cached_property
    def fingerprint(self) -> Digest:
        """Equal for equal settings, in any process: the part of a memo or cache key that stands for them."""
        return digest_of(self.model_dump_json().encode())
