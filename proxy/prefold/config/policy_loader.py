"""From a policy file, the files that it names and the environment, to a Policy."""

import os
import re
import stat
from collections.abc import Iterator
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from prefold.errors import PolicyError, StartupError
from prefold_policies.policy.document import PolicyDocument
from prefold_policies.policy.policy import Policy
from prefold_policies.policy.problems import BadPolicy, Problem
from prefold_policies.policy.review import all_settings, errors_in, warnings_in
from prefold_policies.policy.schema import MAX_PROBLEMS, validated
from prefold_policies.policy.settings import Mode, Settings
from prefold_policies.policy.yaml_source import YamlSource

MAX_FILE_MIB = 8

_CLOUD_MODULES = {"aws": ("botocore",), "google": ("google", "google.auth", "requests")}  # a package before its parts

Stamp = tuple[int, ...]


class PolicyLoader:
    """Remembers the state of each file that its last attempt read, or tried to."""

    def __init__(
        self, path: Path | None, *, budget: int | None = None, mode: Mode | None = None, with_keys: bool = True
    ) -> None:
        self.path = path
        self.warnings: list[str] = []
        self.stamps: dict[Path, Stamp] = {}
        self._with_keys = with_keys
        flags: dict[str, Any] = {} if budget is None else {"budget": {"max_input_tokens": budget}}
        try:
            self._flags: Settings = validated({"defaults": flags | ({"mode": mode} if mode else {})}).defaults
        except BadPolicy as error:
            raise StartupError(f"--{error.problems[0].path[1]} {error}") from None

    def load(self) -> Policy:
        if self.path is None:
            return Policy(PolicyDocument(defaults=self._flags))
        self.stamps = {}
        source = None
        try:
            source = YamlSource(self._policy_bytes(self.path))
            policy = self._assembled(validated(source.value), self.path.parent)
        except BadPolicy as error:
            problems = map(source.located, error.problems) if source else error.problems
            in_order = sorted(problems, key=lambda problem: problem.line or 0)
            raise PolicyError(list(dict.fromkeys(problem.described(self.path) for problem in in_order))) from None
        self.warnings = [source.located(problem).described(self.path) for problem in warnings_in(policy.document)]
        return policy

    def current_stamps(self) -> dict[Path, Stamp]:
        return {path: _stamp(path) for path in list(self.stamps)}

    def _assembled(self, document: PolicyDocument, folder: Path) -> Policy:
        references: dict[str, str] = {}
        keys: dict[str, str] = {}
        problems = [
            *errors_in(document),
            *_check_clouds(document, to_use=self._with_keys),
            *self._read_references(document, folder, references),
        ]
        if self._with_keys:
            problems += _read_keys(document, keys)
        if problems:
            raise BadPolicy(*problems[:MAX_PROBLEMS])
        flagged = document.model_copy(update={"defaults": document.defaults.overlaid(self._flags)})
        return Policy(flagged, references, keys)

    def _policy_bytes(self, path: Path) -> bytes:
        try:
            return self._watched(path).read_bytes()
        except OSError as error:
            raise BadPolicy(Problem((), f"cannot be read: {error.strerror or error}")) from None

    def _read_references(self, document: PolicyDocument, folder: Path, into: dict[str, str]) -> Iterator[Problem]:
        for path, settings in all_settings(document):
            for index, name in enumerate(settings.reference_files):
                field = (*path, "reference_files", index)
                try:
                    if name not in into:
                        into[name] = self._watched(folder / name).read_text("utf-8-sig")
                    if not into[name].strip():
                        yield Problem(field, f"{name} is empty")
                except UnicodeDecodeError:
                    yield Problem(field, f"{name} is not UTF-8 text; save it as UTF-8")
                except (OSError, ValueError) as error:
                    yield Problem(field, f"cannot read {folder / name}: {getattr(error, 'strerror', None) or error}")

    def _watched(self, path: Path) -> Path:
        # Stamped before it is read, so that a change during the read is seen as a change.
        self.stamps[path] = _stamp(path)
        status = path.stat()
        if not stat.S_ISREG(status.st_mode):
            raise OSError("not a regular file")
        if status.st_size > MAX_FILE_MIB * 2**20:
            raise OSError(f"larger than {MAX_FILE_MIB} MiB")
        return path


def _read_keys(document: PolicyDocument, into: dict[str, str]) -> Iterator[Problem]:
    for name, upstream in document.upstreams.items():
        if variable := upstream.api_key_env:
            field = ("upstreams", name, "api_key_env")
            shown = variable if variable.isupper() else "that it names"  # anything else may be the key itself
            into[name] = os.environ.get(variable, "").strip()
            if not into[name]:
                yield Problem(field, f"the environment variable {shown} is not set")
            elif not re.fullmatch(r"[!-~]+", into[name]):
                yield Problem(field, f"the environment variable {shown} holds a space or a character that no key has")


def _check_clouds(document: PolicyDocument, *, to_use: bool) -> Iterator[Problem]:
    for name, upstream in document.upstreams.items():
        if cloud := upstream.credentials:
            field = ("upstreams", name, "credentials")
            if upstream.api_key_env:
                yield Problem(field, "cannot stand beside `api_key_env`; keep one of them")
            elif to_use and not all(map(find_spec, _CLOUD_MODULES[cloud])):
                yield Problem(field, f"needs that cloud's library; install prefold with its `{cloud}` extra")


def _stamp(path: Path) -> Stamp:
    """Follows links, so a ConfigMap's swap of `..data` shows as another inode."""
    try:
        status = path.stat()
    except (OSError, ValueError):
        return ()
    return status.st_dev, status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns
