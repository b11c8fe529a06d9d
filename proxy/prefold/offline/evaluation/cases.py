"""Reads cases. Each is a conversation, what must survive its shortening, and questions about it."""

from pathlib import Path
from typing import Annotated, Any

import msgspec
from msgspec import Meta, Struct

from prefold.errors import StartupError

FORMAT_VERSION = 1
MAX_FILE_MIB = 256

Terms = Annotated[list[Annotated[str, Meta(pattern=r"\S")]], Meta(min_length=1)]


class LabelledValue(Struct, frozen=True, forbid_unknown_fields=True):
    type: str  # It is constraint, conclusion, counter_example, or a type of the user's own.
    terms: Terms  # The label is retained if the prompt holds them all.
    note: str = ""  # The report shows this if the label is lost.


class ReaderQuestion(Struct, frozen=True, forbid_unknown_fields=True):
    text: str
    answers: Terms  # Any one of these is right.
    wrong: list[str] = []  # A reply is wrong if it names one of these first, such as a superseded value.
    ruled_out: list[str] = []  # These count as wrong too, and make the question measure recovery.
    type: str = "other"


class Case(Struct, frozen=True, forbid_unknown_fields=True):
    messages: Annotated[list[dict[str, Any]], Meta(min_length=1)]  # They are in the form of Chat Completions.
    labels: list[LabelledValue] = []
    questions: list[ReaderQuestion] = []
    id: str = ""
    language: str = ""
    go_on: str = "Please go on."  # The next user turn when retention is measured. It should give recall no hint.
    version: int = FORMAT_VERSION


class _Versioned(Struct):
    version: int = FORMAT_VERSION


def read_cases(path: Path) -> list[Case]:
    try:
        if path.stat().st_size > MAX_FILE_MIB * 2**20:
            raise StartupError(f"{path} is larger than {MAX_FILE_MIB} MiB")
        lines = path.read_text("utf-8-sig").split("\n")
    except OSError as error:
        raise StartupError(f"cannot read {path}: {error.strerror}") from None
    except UnicodeDecodeError:
        raise StartupError(f"{path} is not UTF-8 text; save it as UTF-8") from None
    cases = [_case(line, path, number) for number, line in enumerate(lines, 1) if line.strip()]
    if not cases:
        raise StartupError(f"{path} holds no case")
    return cases


def _case(line: str, path: Path, number: int) -> Case:
    where = f"{path}, line {number}"
    try:
        if msgspec.json.decode(line, type=_Versioned).version != FORMAT_VERSION:
            raise StartupError(f"{where}: this prefold reads cases of version {FORMAT_VERSION}")
        case = msgspec.json.decode(line, type=Case)
    except (msgspec.DecodeError, RecursionError) as error:
        raise StartupError(f"{where}: {error}. Each line must be one case, as a JSON object") from None
    if not (case.labels or case.questions):
        raise StartupError(f"{where}: the case has neither `labels` nor `questions`")
    return msgspec.structs.replace(case, id=case.id or f"line {number}")
