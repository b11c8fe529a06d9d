"""`prefold policy`, `prefold key` and `prefold --version`."""

import json
import re
from importlib.metadata import version
from pathlib import Path

import pytest
import yaml
from jsonschema import Draft202012Validator
from typer.testing import CliRunner

from prefold.cli import app, key, policy
from prefold.errors import StartupError
from prefold_policies.policy.schema import alternatives
from tests.support.policies import loaded, sha256, written

ROOT = Path(__file__).parents[3]
DESK = ROOT / "deploy" / "policies" / "support-desk.yaml"


def run(*arguments, app=policy.app):
    return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)


def test_check_needs_the_provider_keys_unless_told_otherwise(monkeypatch):
    monkeypatch.delenv("AZURE_OPENAI_API_KEY", raising=False)
    missing = run("check", DESK)
    assert missing.exit_code == 1
    assert "AZURE_OPENAI_API_KEY is not set" in missing.stderr
    assert run("check", "--no-keys", "--strict", DESK).exit_code == 0


def test_check_lists_the_problems_of_every_file(tmp_path):
    bad = written(tmp_path, "defaults:\n  mdoe: observe\n  budget: 5", "bad.yaml")
    result = run("check", bad, tmp_path / "gone.yaml", written(tmp_path, "version: 1"))
    assert result.exit_code == 1
    assert result.stderr.splitlines() == [
        f"{bad}:2: defaults.mdoe: unknown field; did you mean `mode`?",
        f"{bad}:3: defaults.budget: must be a mapping of `name: value`",
        f"{tmp_path / 'gone.yaml'}: cannot be read: No such file or directory",
    ]
    assert "policy.yaml: valid" in result.stdout


def test_a_warning_fails_only_a_strict_check(tmp_path):
    path = written(tmp_path, "rules: [{match: {tenant: nobody}, set: {mode: observe}}]")
    assert "can never match" in run("check", path).stderr
    assert (run("check", path).exit_code, run("check", "--strict", path).exit_code) == (0, 1)


@pytest.mark.parametrize(("amount", "status"), [("{maximum: 500}", 1), ("{type: number, maximum: 500}", 0), ("{}", 0)])
def test_check_warns_of_a_bound_that_a_string_would_pass(tmp_path, amount, status):
    guard = f"{{tool: issue_refund, arguments: {{properties: {{amount: {amount}}}}}}}"
    result = run("check", "--strict", written(tmp_path, f"defaults:\n  guards: [{guard}]"))
    assert (result.exit_code, "add `type: number`" in result.stderr) == (status, bool(status))


def test_explain_says_what_set_each_value():
    request = ("explain", DESK, "--tenant", "chat-widget", "--model", "support-prod", "--principal", "c1")
    report = json.loads(run(*request, "--json").stdout)
    assert (report["rules"], report["outcome"]) == (["self-service"], "sent to the upstream azure")
    assert report["values"]["budget.max_input_tokens"] == {"value": 16000, "set_by": "defaults"}
    origins = [report["values"][field]["set_by"] for field in ("budget.on_overflow", "guards[0]", "guards[2]")]
    assert origins == ["built-in", "defaults", "rule self-service"]
    assert re.search(r"^guards\[1\] +rule self-service +\{", run(*request).stdout, re.MULTILINE)


def test_explain_says_why_a_request_would_be_refused():
    assert "400 principal_required" in run("explain", DESK, "--tenant", "chat-widget").stdout
    with pytest.raises(StartupError, match="did you mean `chat-widget`"):
        run("explain", DESK, "--tenant", "chat_widget")


def test_the_schema_catches_a_typo_and_describes_every_value():
    schema = json.loads(run("schema").stdout)
    Draft202012Validator.check_schema(schema)
    assert not Draft202012Validator(schema).is_valid({"rules": [{"set": {"mdoe": "observe"}}]})
    for section in schema["$defs"].values():
        for name, field in section.get("properties", {}).items():
            assert "description" in field or "properties" in next(alternatives(field)), name


def test_the_reference_page_has_not_drifted():
    page = (ROOT / "docs" / "policy-reference.md").read_text("utf-8")
    assert page == run("schema", "--markdown").stdout, (
        "run: prefold policy schema --markdown > docs/policy-reference.md"
    )


def test_every_example_in_the_guide_loads(tmp_path):
    examples = re.findall(r"```yaml\n(.*?)```", (ROOT / "docs" / "policy.md").read_text("utf-8"), re.DOTALL)
    written(tmp_path, "Text.", "handbook.md")
    assert len({loaded(tmp_path, example, with_keys=False).version for example in examples}) == len(examples) > 0


def test_a_new_key_comes_with_its_hash():
    first, second = (yaml.safe_load(run("new", app=key.app).stdout) for _ in range(2))
    assert str(first["key_sha256"]) == sha256(first["key"])
    assert first["key"] != second["key"]


def test_the_version_is_printed():
    assert run("--version", app=app).stdout == f"prefold {version('prefold')}\n"
