"""YAML as plain values, with the line of each.

A scalar stays text until the schema says what it is, so the principal `007`, the tenant `no` and a hash that
is all digits mean what they say. Only a guard's JSON Schema, which has no such guide, is typed here.
"""

import re
from typing import Any

import yaml
from yaml.composer import Composer
from yaml.reader import ReaderError

from prefold_policies.policy.problems import BadPolicy, Problem
from prefold_policies.prompt.item import JsonPath

MAX_VALUES = 250_000  # counted after aliases are expanded
MAX_TEXT = 64 * 2**20  # characters, likewise
MAX_DEPTH = 64

_BACKSLASHES = "put text with a backslash in 'single quotes'"
_NULLS = {"null", "Null", "NULL", "~"}
_BOOLEANS = {"true": True, "false": False}
_INTEGER = re.compile(r"[-+]?\d{1,99}(?:_\d{3})*", re.ASCII)
_DECIMAL = re.compile(r"[-+]?(?:\d+(?:\.\d*)?|\.\d+)(?:[eE][-+]?\d{1,2})?", re.ASCII)


class _Loader(Composer, yaml.CBaseLoader):
    """libyaml's parser for speed, under Python's composer: the C one crashes on deep nesting."""

    def __init__(self, data: bytes) -> None:
        yaml.CBaseLoader.__init__(self, data)
        Composer.__init__(self)


class YamlSource:
    def __init__(self, data: bytes) -> None:
        self._lines: dict[JsonPath, int] = {}
        self._values_left, self._text_left = MAX_VALUES, MAX_TEXT
        self.value = self._read(_root_node(data), ())

    def located(self, problem: Problem) -> Problem:
        """Adds the line of the problem's field or, if that field is missing, of the nearest one around it."""
        path = problem.path
        while path and path not in self._lines:
            path = path[:-1]
        return Problem(problem.path, problem.message, self._lines.get(path))

    def _read(self, node: yaml.Node, path: JsonPath) -> Any:
        self._lines.setdefault(path, _line(node))
        self._count(node, path, len(path))
        if not node.tag.startswith("tag:yaml.org,2002:"):
            raise BadPolicy(Problem(path, "tags are not supported; quote text that starts with `!`", _line(node)))
        if isinstance(node, yaml.SequenceNode):
            return [self._read(item, (*path, index)) for index, item in enumerate(node.value)]
        if isinstance(node, yaml.MappingNode):
            entries = self._entries(node, path, len(path))
            self._lines |= {(*path, name): line for name, (line, _) in entries.items()}
            return {name: self._read(value, (*path, name)) for name, (_, value) in entries.items()}
        assert isinstance(node, yaml.ScalarNode)
        if "\b" in node.value:  # meant as a word boundary, it would make a pattern miss
            raise BadPolicy(Problem(path, "holds `\\b`, a backspace; " + _BACKSLASHES, _line(node)))
        return node.value if node.style else self._unquoted(node.value, path)

    def _entries(self, node: yaml.Node, path: JsonPath, depth: int) -> dict[str, tuple[int, yaml.Node]]:
        """Gives each key's line and value, including the keys that `<<` brings in."""
        if not isinstance(node, yaml.MappingNode):
            raise BadPolicy(Problem(path, "`<<` takes a mapping or a list of mappings", _line(node)))
        own: dict[str, tuple[int, yaml.Node]] = {}
        for key, value in node.value:
            self._count(key, path, depth)
            if not isinstance(key, yaml.ScalarNode):
                raise BadPolicy(Problem(path, "a key must be text; quote a value that starts with `{`", _line(key)))
            if key.value[:1].isspace() and not key.style:
                message = f"is indented with the character U+{ord(key.value[0]):04X}; use plain spaces"
                raise BadPolicy(Problem((), message, _line(key)))
            if key.value in own:
                raise BadPolicy(Problem((*path, key.value), f"already given on line {own[key.value][0]}", _line(key)))
            own[key.value] = _line(key), value
        if "<<" in own:
            _, merged = own.pop("<<")
            for source in merged.value if isinstance(merged, yaml.SequenceNode) else [merged]:
                self._count(source, path, depth)
                for name, entry in self._entries(source, path, depth + 1).items():
                    own.setdefault(name, entry)
        return own

    def _unquoted(self, text: str, path: JsonPath) -> Any:
        if not text:
            if len(path) == 1:  # a section whose entries are all commented out
                return [] if path == ("rules",) else {}
            # As null, `allowed_models:` with its last entry commented out would allow every model.
            raise BadPolicy(Problem(path, "has no value; give one, or remove the line", self._lines[path]))
        if text[0] in "“‘„" and text[-1] in "”’“":  # as part of a name, they would make a rule or a guard miss
            raise BadPolicy(Problem(path, 'is in curly quotes; use straight ones, "like these"', self._lines[path]))
        if text in _NULLS:
            return None
        if "guards" in path and "arguments" in path[path.index("guards") :]:
            if _INTEGER.fullmatch(text):
                return int(text)
            return float(text) if _DECIMAL.fullmatch(text) else _BOOLEANS.get(text.lower(), text)
        return text

    def _count(self, node: yaml.Node, path: JsonPath, depth: int) -> None:
        self._values_left -= 1
        self._text_left -= len(node.value)
        if depth > MAX_DEPTH:
            raise BadPolicy(Problem(path[:3], f"is nested more than {MAX_DEPTH} deep", _line(node)))
        if self._values_left < 0 or self._text_left < 0:
            limits = f"{MAX_VALUES:,} values or {MAX_TEXT:,} characters"
            raise BadPolicy(Problem((), f"holds more than {limits}, with its aliases expanded", _line(node)))


def _root_node(data: bytes) -> yaml.Node:
    """Messages are put together here because the library's own quote the file, which may hold a pasted key."""
    try:
        node = Composer.get_single_node(_Loader(data))
    except ReaderError as error:
        line = data.count(b"\n", 0, error.position) + 1
        raise BadPolicy(Problem((), f"is not UTF-8 text ({error.reason}); save it as UTF-8", line)) from None
    except yaml.MarkedYAMLError as error:
        raise BadPolicy(_syntax_problem(error)) from None
    except RecursionError:
        raise BadPolicy(Problem((), f"is nested more than {MAX_DEPTH} deep")) from None
    if node is None or node.value == "":
        raise BadPolicy(Problem((), "is empty; the shortest policy is `version: 1`"))
    return node


def _syntax_problem(error: yaml.MarkedYAMLError) -> Problem:
    message = f"is not valid YAML: {error.problem}"
    if error.context and error.context_mark:
        message += f" ({error.context}, from line {error.context_mark.line + 1})"
    if "alias" in message:
        message += "; quote a pattern that starts with `*`"
    elif "escape character" in message or "hexdecimal" in message:  # libyaml's spelling
        message += "; " + _BACKSLASHES
    elif "cannot start any token" in message:
        message += "; indent with spaces, not tabs, and quote text that starts with a symbol"
    elif "mapping values are not allowed" in message:
        message += "; quote text that holds `: `, and follow each key above with a plain space, not a no-break one"
    return Problem((), message, error.problem_mark.line + 1 if error.problem_mark else None)


def _line(node: yaml.Node) -> int:
    return int(node.start_mark.line) + 1
