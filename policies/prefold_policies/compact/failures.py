"""Tells the lines in which a program reports a failure from code that merely speaks of errors."""

import re

_WORDS = (
    "rror",
    "xception",
    "ERROR",
    "FAIL",
    "FATAL",
    "panic",
    "fatal",
    "failed",
    "No such",
    "not found",
    "denied",
    "错误",
    "失败",
)
_ANY_WORD = re.compile("|".join(_WORDS))
_REPORT = re.compile(
    r"(?:E {2,})?[\w.]{0,80}(?:Error|Exception)(?::|$)"
    r"|(?:FAIL(?:ED)?|ERROR|FATAL|panic|[Ee]rror|fatal|错误|失败)\b(?! ?[=(.,])"
    r"|.{0,120}?(?:: error\b|[ \[](?:ERROR|FATAL)[ :\]]|No such file|not found$|Permission denied|\b[1-9]\d* failed"
    r"""|"error": ?["{])"""
)


def is_failure(line: str) -> bool:
    return bool(_ANY_WORD.search(line, 0, 200) and _REPORT.match(line))


def may_hold_failure(text: str) -> bool:
    """Many times faster than a look at each line."""
    return any(word in text for word in _WORDS)
