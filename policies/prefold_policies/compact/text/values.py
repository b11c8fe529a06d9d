"""Finds amounts, dates and times, and gives each a type beside the words that stated it."""

import re
from decimal import Decimal
from functools import cache
from typing import Literal

from msgspec import Struct

from prefold_policies.compact.text.cues import LANGUAGES, any_of


class Value(Struct, frozen=True, gc=False):
    kind: Literal["number", "date", "time"]
    span: str
    number: Decimal | None = None
    unit: str | None = None
    iso: str | None = None  # ISO 8601, as far as the text goes: 2026-03-01, 2026-03, --03-01 or 17:15

    @property
    def dimension(self) -> str:
        """Two values can replace or contradict one another only if this is equal."""
        return "time" if self.unit == "o'clock" else self.unit or self.kind

    @property
    def reading(self) -> Decimal | str:
        return self.number if self.number is not None else self.iso or self.span.lower()


_WORDS = [language.values for language in LANGUAGES]
_NUMERALS = {word: number for words in _WORDS for word, number in words.numerals.items()}
_UNITS = {spelling: unit for words in _WORDS for unit, spellings in words.units.items() for spelling in spellings}
_MONTHS = {name: at for words in _WORDS for at, names in enumerate(words.months, 1) for name in names.split("|")}

_ISO_DATE = r"(?P<year>\d{4})[-/](?P<month>\d\d?)[-/](?P<day>\d\d?)"
_DATE_FORMS = [
    _ISO_DATE,
    *(form.replace("{month}", f"(?P<month>{any_of(_MONTHS)})") for w in _WORDS for form in w.dates),
]
_ANY_DATE = re.sub(r"\?P<\w+>", "?:", "|".join(_DATE_FORMS))
_DIGITS = r"\d{1,18}(?:,\d{3}){0,6}(?:\.\d{1,18})?"
_NUMERAL = any_of(_NUMERALS)
_FIRST_NUMERAL = any_of(word for word, number in _NUMERALS.items() if number)
_SIGN = any_of(spelling for spelling, unit in _UNITS.items() if unit.isupper() and len(spelling) in (1, 3))
_UNIT = rf"{any_of(_UNITS)}(?![a-z])"
_VALUE = (
    r"(?<![a-z0-9_.])(?=\S)(?:"
    rf"(?P<date>{_ANY_DATE})"
    r"|(?P<hour>[012]?\d):(?P<minute>[0-5]\d)(?: ?(?P<half>[ap])\.?m\b)?"
    rf"|(?:(?P<sign>{_SIGN}) ?)?(?P<digits>(?:(?<!\S)-)?{_DIGITS})(?P<scale>k\b|(?: ?{_FIRST_NUMERAL}){{0,2}})"
    rf"(?:[ -]?(?P<unit>{_UNIT})|(?![a-z0-9_]))"
    rf"|(?P<spelt>{_FIRST_NUMERAL}(?:[ -]?{_NUMERAL}){{0,12}})(?:[ -]|(?![a-z]))(?P<spelt_unit>{_UNIT}))"
)
_EACH_NUMERAL = re.compile(_NUMERAL)


@cache
def _compiled(pattern: str) -> re.Pattern[str]:
    """A pattern is compiled at the first fold, since that would slow every start."""
    return re.compile(pattern, re.IGNORECASE)


def values_in(sentence: str) -> tuple[Value, ...]:
    return tuple(map(_typed, _compiled(_VALUE).finditer(sentence)))


def _typed(found: re.Match[str]) -> Value:
    span = found[0]
    if found["date"]:
        return Value("date", span, iso=_iso_date(span))
    if found["hour"]:
        hour = int(found["hour"])
        if found["half"]:
            hour = hour % 12 + 12 * (found["half"].lower() == "p")
        return Value("time", span, iso=f"{hour:02}:{found['minute']}")
    unit = _UNITS.get((found["sign"] or found["unit"] or found["spelt_unit"] or "").lower())
    if found["spelt"]:
        return Value("number", span, Decimal(_spelt(found["spelt"])), unit)
    scale = 1000 if found["scale"].lower() == "k" else _spelt(found["scale"]) or 1
    return Value("number", span, Decimal(found["digits"].replace(",", "")) * scale, unit)


def _spelt(words: str) -> int:
    """A power of ten multiplies the smaller numbers before it, and the rest add up."""
    addends: list[int] = []
    for word in _EACH_NUMERAL.findall(words.lower()):
        number, factor = _NUMERALS[word], 0
        while addends and addends[-1] < number and str(number).rstrip("0") == "1":
            factor += addends.pop()
        addends.append(number * (factor or 1))
    return sum(addends)


def _iso_date(span: str) -> str | None:
    parts = next((found.groupdict() for form in map(_compiled, _DATE_FORMS) if (found := form.fullmatch(span))), {})
    name = (parts.get("month") or "").lower()
    month, day = int(name) if name.isdecimal() else _MONTHS.get(name, 0), int(parts.get("day") or 0)
    if not 1 <= month <= 12 or day > 31:
        return None
    return f"{parts.get('year') or '-'}-{month:02}" + (f"-{day:02}" if day else "")
