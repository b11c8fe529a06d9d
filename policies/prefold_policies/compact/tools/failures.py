"""Tells the lines in which a program reports a failure from code that merely speaks of errors."""

import re
from collections.abc import Iterator

EDGE_CHARS = 16_000
MAX_LINE_CHARS = 600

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
    "_test.go:",
    "错误",
    "失败",
)
_ANY_WORD = re.compile("|".join(_WORDS))
_REPORT = re.compile(
    r"(?:E {2,})?[\w.]{0,80}(?:Error|Exception)(?::|$)"
    r"|(?:(?:--- )?FAIL(?:ED)?|ERROR|FATAL|panic|[Ee]rror|fatal|错误|失败)\b(?! ?[=(.,])"
    r"|\w+_test\.go:\d+: .{0,200}?\b(?:expected|want|got)\b"
    r"|.{0,120}?(?:: error\b|[ \[](?:ERROR|FATAL)[ :\]]|No such file|not found$|Permission denied|\b[1-9]\d* failed"
    r"""|"error": ?["{])"""
)
_REFUSAL = re.compile(
    r"[^\w#]{0,3}(?:tool_use_error|(?i:error|failed|failure|cannot|could not|unable to|permission denied|aborted)\b"
    r"|Script failed|File does not exist|File not found|ENOENT|String to replace not found|File has not been read yet"
    r"|apply_patch verification failed|patch rejected|The tool execution failed|exec_command failed"
    r"|Permission to use \w+ .{0,400}denied|exec command rejected)"
)
_DECLINED = re.compile(r"\s*(?:The user (?:doesn't want|rejected|denied|declined)|\[Request interrupted by user)")
_EXIT_STATUS = re.compile(
    r"(?:^(?:Process exited with code|Exit [Cc]ode:?|<returncode>|exitcode:|Command exited with code"
    r"|\[Command (?:failed|finished) with exit code) ?|\"(?:exit_code|returncode)\": ?)-?[1-9]",
    re.MULTILINE,
)


def has_failed(result: str) -> bool:
    """True if a result says that its call did not run or ended badly. Most APIs have no field for that."""
    edges = f"{result[:MAX_LINE_CHARS]}\n{result[-MAX_LINE_CHARS:]}"
    return is_refusal(result) or bool(_EXIT_STATUS.search(edges))


def is_refusal(result: str, start: int = 0) -> bool:
    """True if the result begins with an error, or with a person's refusal."""
    return bool(_REFUSAL.match(result, start)) or was_declined(result, start)


def was_declined(result: str, start: int = 0) -> bool:
    """True if the result has the words in which a client says that its user stopped the call."""
    return bool(_DECLINED.match(result, start))


def is_failure(line: str) -> bool:
    return bool(_ANY_WORD.search(line, 0, 200) and _REPORT.match(line))


def failures_in(text: str, start: int, end: int) -> Iterator[tuple[int, int]]:
    """Yields the span of each distinct failure. In a long text, only the start and the end are searched."""
    seen = set()
    middle = max(start + EDGE_CHARS, end - EDGE_CHARS)
    for at, stop in ((start, min(end, start + EDGE_CHARS)), (middle, end)):
        while word := _ANY_WORD.search(text, at, stop):
            line_start = max(start, text.rfind("\n", start, word.start()) + 1)
            at = line_end if (line_end := text.find("\n", word.end(), end)) >= 0 else end
            line = text[line_start:at].strip() if at - line_start <= MAX_LINE_CHARS else ""
            if line not in seen and is_failure(line):
                seen.add(line)
                yield (line_start := text.index(line, line_start)), line_start + len(line)
