"""Settings for the documents that a request declares."""

from typing import Literal

from pydantic import Field

from prefold_policies.section import Section


class DocumentSettings(Section):
    on_outdated: Literal["flag", "withhold", "refuse"] = Field(
        "flag", description="What happens to text from a version that is no longer current."
    )
    on_store_failure: Literal["refuse", "forward"] = Field(
        "refuse", description="What happens to a request that declares documents while the store is down."
    )
    chunk_separator: str | None = Field(
        None, min_length=1, description="With `#`, the document `handbook#12` is also part of `handbook`."
    )
    native_ids: bool = Field(
        False, description="Let a search result's source, a document's title and a file's name or id declare it too."
    )
