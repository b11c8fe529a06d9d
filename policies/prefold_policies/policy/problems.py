"""What is wrong with a policy file, and where."""

import difflib
from collections.abc import Iterable
from dataclasses import dataclass

from prefold_policies.prompt.item import JsonPath


@dataclass(frozen=True, slots=True)
class Problem:
    path: JsonPath
    message: str
    line: int | None = None

    def described(self, file: object) -> str:
        """Formats a problem as `file:line: field: message`, which editors and CI systems link to the line."""
        place = f"{file}:{self.line}" if self.line else str(file)
        return ": ".join(part for part in (place, dotted(self.path), self.message) if part)


class BadPolicy(Exception):
    def __init__(self, *problems: Problem) -> None:
        super().__init__(problems[0].message)
        self.problems = problems


def dotted(path: JsonPath) -> str:
    return "".join(f"[{step}]" if isinstance(step, int) else f".{step}" for step in path).removeprefix(".")


def suggestion(word: str, valid: Iterable[str]) -> str:
    """Returns the end of a message about a name that may be a typo. It is empty if no known name is close."""
    by_lower_case = {name.lower(): name for name in valid}
    nearest = difflib.get_close_matches(word.lower(), by_lower_case, n=1)
    return f"; did you mean `{by_lower_case[nearest[0]]}`?" if nearest else ""
