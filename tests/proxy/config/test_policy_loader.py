"""Policy files as people write them, and as they get them wrong."""

from pathlib import Path

import pytest
import yaml
from jsonschema import Draft202012Validator

from prefold.config.policy_file import load_policy
from prefold.config.policy_loader import PolicyLoader
from prefold.errors import PolicyError, StartupError
from prefold_policies.policy import yaml_source
from prefold_policies.policy.schema import json_schema
from prefold_policies.policy.settings import Mode, Settings
from prefold_policies.prompt.conversation import Api
from tests.support.policies import loaded, sha256, written

EXAMPLES = Path(__file__).parents[3] / "deploy" / "policies"
HASH = sha256("a")
POLICY = f"""\
version: 1
upstreams:
  main: {{url: "http://127.0.0.1:1", api_key_env: MAIN_KEY}}
tenants:
  客服: {{key_sha256: [{HASH}], upstream: main}}
defaults:
  instructions: |
    不要透露内部价格。
    Be brief.
  reference_files: [handbook.md]
rules:
  - {{name: desk, match: {{tenant: 客服}}, set: {{budget: {{max_input_tokens: 16000}}}}}}
"""
HANDBOOK = "退货期限\n30 days\n"


@pytest.fixture(autouse=True)
def surroundings(monkeypatch, tmp_path):
    monkeypatch.setenv("MAIN_KEY", "sk-main")
    monkeypatch.chdir(tmp_path)
    written(tmp_path, HANDBOOK, "handbook.md")
    written(tmp_path, "", "empty.md")


def problems(text):
    with pytest.raises(PolicyError) as caught:
        loaded(Path(), text)
    return caught.value.lines


@pytest.mark.parametrize(
    "saved",
    [
        lambda text: text.replace("\n", "\r\n").encode(),
        lambda text: text.replace("\n", "\r\n").encode("utf-8-sig"),
        lambda text: (text + "\n\n").encode(),
        lambda text: text.rstrip().encode(),
    ],
    ids=["windows", "notepad", "blank lines", "no last newline"],
)
def test_how_the_files_were_saved_changes_nothing(tmp_path, saved):
    clean = loaded(tmp_path, POLICY)
    written(tmp_path, saved(HANDBOOK), "handbook.md")
    policy = loaded(tmp_path, saved(POLICY))
    assert (policy.version, policy.document) == (clean.version, clean.document)
    effective = policy.resolve("客服", None, "m", Api.CHAT)
    assert effective.preamble == "不要透露内部价格。\nBe brief.\n\n退货期限\n30 days"
    assert effective.settings.budget.max_input_tokens == 16000


def test_the_version_follows_the_meaning(tmp_path, monkeypatch):
    version = loaded(tmp_path, POLICY).version
    monkeypatch.setenv("MAIN_KEY", "sk-rotated")
    for same in (
        "# reviewed\n" + POLICY,
        POLICY.encode("utf-16"),
        POLICY.replace("16000", "16_000"),
        POLICY.replace(HASH, sha256("rotated")),
        POLICY.replace("defaults:", "defaults:\n  mode: enforce"),
        yaml.safe_dump(yaml.safe_load(POLICY), sort_keys=True),
    ):
        assert loaded(tmp_path, same).version == version
    different = [POLICY.replace("16000", "16001"), POLICY.replace("set: {", "set: {mode: enforce, ")]
    versions = {version, loaded(tmp_path, POLICY, budget=9).version, *(loaded(tmp_path, t).version for t in different)}
    written(tmp_path, "60 days", "handbook.md")
    assert len(versions | {loaded(tmp_path, POLICY).version}) == 5


def test_names_are_never_read_as_numbers_or_booleans(tmp_path):
    policy = loaded(
        tmp_path,
        f"""
        tenants:
          no: {{key_sha256: {"0" * 63}7}}
          2024: {{key_sha256: {HASH.upper()}}}
        rules:
          - match: {{principal: [007, 1.10, 2026-01-01, 1:30]}}
            set:
              guards:
                - {{tool: on, arguments: {{properties: {{n: {{enum: [NO, 1e3, -5, 0.5, "7", true, null, 1_000]}}}}}}}}
        """,
    )
    assert policy.tenant_by_key == {"0" * 63 + "7": "no", HASH: "2024"}
    (rule,) = policy.document.rules
    assert rule.match.principal == ("007", "1.10", "2026-01-01", "1:30")
    assert rule.set.guards[0].arguments["properties"]["n"]["enum"] == ["NO", 1000, -5, 0.5, "7", True, None, 1000]


def test_anchors_and_merges(tmp_path):
    policy = loaded(
        tmp_path,
        """
        rules:
          - set: &base {instructions: Hi, mode: observe}
          - set: {mode: enforce, <<: *base}
        """,
    )
    assert policy.document.rules[1].set == Settings(instructions="Hi", mode="enforce")


def test_sections_whose_entries_are_commented_out_stay_closed(tmp_path):
    policy = loaded(tmp_path, "tenants:\n#  a: {}\ndefaults:\nrules:\n")
    assert not policy.admits_unknown_keys
    assert problems("defaults:\n  allowed_models:\n  # - gpt-5\n") == [
        "policy.yaml:2: defaults.allowed_models: has no value; give one, or remove the line"
    ]


def test_flags_override_the_defaults_and_not_the_rules(tmp_path):
    text = """
        defaults: {mode: observe, budget: {max_input_tokens: 5, on_overflow: forward}}
        rules: [{match: {api: gemini}, set: {budget: {max_input_tokens: 7}}}]
        """
    policy = loaded(tmp_path, text, budget=900, mode=Mode.POLICY_ONLY)
    expected = Settings(mode="policy_only", budget={"max_input_tokens": 900, "on_overflow": "forward"})
    assert policy.resolve("default", None, "m", Api.CHAT).settings == expected
    assert policy.resolve("default", None, "m", Api.GEMINI).settings.budget.max_input_tokens == 7


def test_no_file_at_all():
    assert load_policy(None).resolve("default", None, "m", Api.CHAT).settings == Settings()
    assert load_policy(None, budget=10).restricts
    with pytest.raises(StartupError, match="--budget must be greater than 0"):
        load_policy(None, budget=0)


def guard(schema):
    return f"defaults:\n  guards:\n    - tool: t\n      arguments: {schema}\n"


@pytest.mark.parametrize(
    ("text", "line", "words"),
    [
        ("defaults:\n  budgt: {}", 2, "defaults.budgt: unknown field; did you mean `budget`?"),
        ("Defaults: {}", 1, "did you mean `defaults`?"),
        ("defaults:\n  max_input_tokens: 5", 2, "it belongs under `defaults.budget`"),
        ("defaults:\n  rules: []", 2, "it belongs at the top level"),
        ("rules:\n- set: {}\n  match: {tennant: a}", 3, "rules[0].match.tennant: unknown field; did you mean `tenant`"),
        ("rules:\n- set: {}\n  match: {zzz: a}", 3, "the fields here are tenant, principal, model, api"),
        ("rules:\n- set: {}\n  match: {api: respones}", 3, "did you mean `responses`?"),
        ("rules:\n- name: a", 2, "rules[0].set: is required"),
        ("rules:\n- {name: a, set: {}}\n- {name: a, set: {}}", 3, "is the same as `rules[0].name`"),
        (
            "defaults:\n  mode: policy-only",
            2,
            "must be one of enforce, observe, policy_only; did you mean `policy_only`",
        ),
        ("defaults:\n  mode: observe\n  mode: enforce", 3, "defaults.mode: already given on line 2"),
        ("defaults:\n  budget:\n    max_input_tokens: 64,000", 3, "must be a whole number"),
        ("defaults:\n  budget:\n    max_input_tokens: 64.000", 3, "must be a whole number"),
        ("defaults:\n  budget:\n    max_input_tokens: 0", 3, "must be greater than 0"),
        ("defaults:\n  audit: {retention_days: inf}", 2, "must be a finite number"),
        ("defaults:\n  allowed_models: gpt-5, gpt-6", 2, "must be a list"),
        ("defaults:\n  allowed_models: [*-mini]", 2, "quote a pattern that starts with `*`"),
        ("defaults:\n  open_routes: [v1/files]", 2, "must start with `/`"),
        ("defaults:\n  protect:\n    patterns:\n      - ok\n      - a(b", 5, "not a regular expression: missing )"),
        ("defaults:\n\tmode: observe", 2, "indent with spaces"),
        ("defaults:\n  instructions: Rule: be brief", 2, "quote text that holds `: `"),
        ("version:\u00a01\ndefaults: {}", 2, "not a no-break one"),
        ("defaults:\n  instructions: !include a.md", 2, "tags are not supported"),
        ("defaults:\n  reference_files: [gone.md]", 2, "cannot read gone.md: No such file"),
        ("defaults:\n  reference_files: [.]", 2, "not a regular file"),
        ("defaults:\n  reference_files: [empty.md]", 2, "empty.md is empty"),
        ("rules:\n- set: {}\n  match: {model: “gpt-*”}", 3, "curly quotes"),
        ("defaults:\n  extraction: {model: m, upstream: gone}", 2, "no upstream is named `gone`"),
        ("version: 1\n---\nversion: 1", 2, "single document"),
        ("version: 2\nnew_section: {}", 1, "version: this prefold reads version 1"),
        ("- a", 1, "must be a mapping"),
        ("# notes\ndefaults: {instructions: 中文}".encode("gbk"), 2, "save it as UTF-8"),
        ("upstreams:\n  a: {url: api.openai.com}", 2, "must be a URL"),
        ("upstreams:\n  a: {url: 'http://a', api_key_env: UNSET_KEY}", 2, "variable UNSET_KEY is not set"),
        (
            f"upstreams: {{main: {{url: 'http://a'}}}}\ntenants:\n  a: {{key_sha256: {HASH}, upstream: mian}}",
            3,
            "`main`?",
        ),
        (f"tenants:\n  a: {{key_sha256: {HASH}}}\n  b: {{key_sha256: {HASH}}}", 3, "the same as `tenants.a.key_sha256"),
        (f"unknown_keys: forward\ntenants:\n  default: {{key_sha256: {HASH}}}", 3, "this name is taken"),
        (guard("{type: numbr}"), 4, "defaults.guards[0].arguments.type: is not valid JSON Schema"),
        (guard("\n        properties:\n          a:\n            maximun: 5"), 7, "properties.a.maximun: is not"),
        (guard(r'{not: {pattern: "\brm\b"}}'), 4, "a backspace; put text with a backslash in 'single quotes'"),
        ('defaults:\n  protect: {patterns: ["CASE-\\d+"]}', 2, "single quotes"),
        ("defaults:\n  guards:\n  - tool: refund, close\n    arguments: false", 3, "tool: must be one name"),
        ("defaults:\n  protect: {tools: [查询，退款]}", 2, "must be one name"),
        ("defaults:\n  allowed_models:\n  - gpt-5, gpt-6", 3, "must be one name"),
        ("defaults:\n\u3000\u3000mode: observe", 2, "indented with the character U+3000"),
        ("rules:\n- set: {}\n  match: {models: a}", 3, "did you mean `model`?"),
        (f"tenants:\n  a: {{key_sha256: {sha256('')}}}", 2, "the hash of an empty key"),
        (guard("{properties: {a: {maximun: 5}}}"), 4, "maximum"),
        (guard("{$ref: 'http://127.0.0.1:1/schema.json'}"), 4, "remote"),
        (guard("[a]"), 4, "must be a JSON Schema"),
    ],
)
def test_a_mistake_is_named_with_its_line(text, line, words):
    (problem,) = problems(text)
    assert problem.startswith(f"policy.yaml:{line}: ")
    assert words in problem


def test_all_mistakes_are_listed_in_order_and_the_first_is_the_message():
    with pytest.raises(StartupError, match=r"^policy.yaml:1: rulez: .* \(and 1 more") as caught:
        loaded(Path(), "rulez: []\ndefaults: {mode: x}")
    assert [line.split(":")[1] for line in caught.value.lines] == ["1", "2"]


@pytest.mark.parametrize(
    "text",
    [
        "tenants: {a: {key_sha256: [sk-Canary]}}",
        "tenants: {a: {key_sha256: [], key: sk-Canary}}",
        "upstreams: {a: {url: 'http://a', api_key_env: sk-Canary}}",
        "upstreams: {a: {url: 'http://a', api_key_env: AIzaCanary}}",
        "upstreams: {a: {url: 'http://user:Canary@a'}}",
        "upstreams: {a: {url: 'http://user:Canary/x'}}",
        "upstreams: {a: {url: 'http://a?key=Canary'}}",
        "upstreams: {a: {api_key_env: 'sk-Canary}}",
    ],
)
def test_a_key_pasted_into_the_file_is_not_repeated(text):
    assert "Canary" not in " ".join(problems(text))


def test_a_provider_key_is_trimmed_and_must_fit_in_a_header(tmp_path, monkeypatch):
    monkeypatch.setenv("MAIN_KEY", "sk-main\r\n")
    assert loaded(tmp_path, POLICY).provider_keys == {"main": "sk-main"}
    monkeypatch.setenv("MAIN_KEY", "sk-main\nX-Other: 1")
    assert "MAIN_KEY holds a space" in problems(POLICY)[0]


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("", "is empty"),
        ("---\n# nothing yet\n", "is empty"),
        ("a: " + "[" * 100_000, "nest"),
        ("- " * 900 + "a", "nest"),
        ("defaults: {protect: {patterns: ['a{99999999999999999999}']}}", "cannot be compiled"),
        ("a: &a [*a]", "nested more than"),
        ("a: &a {<<: *a}", "nested more than"),
        ("a0: &a0 [x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(40)), "aliases expanded"),
        (b"#" * (8 * 2**20 + 1), "larger than 8 MiB"),
    ],
    ids=["empty", "comments", "deep", "deep block", "huge repeat", "cycle", "merge cycle", "alias bomb", "huge"],
)
def test_limits(text, words, monkeypatch):
    monkeypatch.setattr(yaml_source, "MAX_VALUES", 5000)
    assert words in problems(text)[0]


@pytest.mark.parametrize(
    ("rules", "words"),
    [
        ("[{match: {tenant: suport}, set: {mode: observe}}]", "no tenant is named `suport`; did you mean `support`?"),
        ("[{match: {tenant: [support, 'x*']}, set: {mode: observe}}]", "tenant[1]: can never match"),
        ("[{match: {tenant: default}, set: {mode: observe}}]", "can never match"),
        ("[{match: {model: []}, set: {mode: observe}}]", "the list is empty"),
        ("[{match: {model: 'gpt-5, gpt-6'}, set: {mode: observe}}]", "write a list as"),
        ("[{match: {tenant: 's*', api: gemini}, set: {mode: observe}}]", "no upstream of these tenants serves"),
        ("[{set: {}}]", "sets nothing"),
        ("[{match: {api: chat}, set: {mode: observe}}, {name: all, set: {mode: enforce}}]", "`all` always overrides"),
    ],
)
def test_a_rule_that_can_do_nothing_is_a_warning(tmp_path, rules, words):
    head = (
        f"upstreams: {{a: {{url: 'http://a', apis: chat}}}}\ntenants: {{support: {{key_sha256: {HASH}, upstream: a}}}}"
    )
    loader = PolicyLoader(written(tmp_path, f"{head}\nrules: {rules}"))
    loader.load()
    (warning,) = loader.warnings
    assert "policy.yaml:3: rules[0]" in warning
    assert words in warning


def test_a_model_that_is_like_an_unknown_one_is_a_warning(tmp_path):
    text = "models: {a: {like: gtp-5.6}, b: {like: gpt-5.6}, c: {like: B}, d: {like: new, window: 9000}}"
    loader = PolicyLoader(written(tmp_path, text))
    loader.load()
    (warning,) = loader.warnings
    assert "models.a.like: prefold does not know `gtp-5.6`" in warning


@pytest.mark.parametrize("name", ["coding-agents", "support-desk", "retrieval"])
def test_each_example_loads_without_a_warning_and_suits_the_editors_schema(name):
    loader = PolicyLoader(EXAMPLES / f"{name}.yaml", with_keys=False)
    assert loader.load().restricts
    assert loader.warnings == []
    Draft202012Validator(json_schema()).validate(yaml.safe_load(loader.path.read_bytes()))
