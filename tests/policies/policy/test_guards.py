import datetime
import subprocess
import sys

import pytest

from prefold_policies.policy.guard_schema import schema_problems
from prefold_policies.policy.guards import MAX_DEPTH, GuardedCall, Guards, read_json
from prefold_policies.policy.settings import Guard

LIMIT = {"properties": {"amount": {"maximum": 500}}}


def guards(tool="refund", arguments=LIMIT):
    return Guards([Guard(tool=tool, arguments=arguments)])


def test_no_guards_is_falsy_and_imports_no_validator():
    script = "import sys, prefold.apis.replies, prefold_policies.policy.guards as g; sys.exit(bool(g.Guards()) or 'jsonschema' in sys.modules)"  # noqa: E501
    assert subprocess.run([sys.executable, "-c", script], check=False).returncode == 0
    assert guards()


def test_the_objection_names_the_rule_and_not_the_value():
    assert guards().objection(GuardedCall("refund", '{"amount": 500}')) is None
    objection = guards().objection(GuardedCall("refund", '{"amount": 500.01}'))
    assert objection == "its arguments break the rule properties.amount.maximum (500)"


@pytest.mark.parametrize(
    "arguments",
    [
        None,
        "",
        '{"amount": 1',
        '{"amount": NaN}',
        '{"amount": -Infinity}',
        '{"amount": -1e999}',
        '{"amount": 9000, "amount": 1}',
        '{"amount": 9000, "\\u0061mount": 1}',
        '{"a": [{"b": 1, "b": 1}]}',
        '{"amount": 1}{"amount": 9000}',
        '[{"amount": 9000}]',
        '"{\\"amount\\": 9000}"',
        pytest.param('{"a":' * (MAX_DEPTH + 1) + "1" + "}" * (MAX_DEPTH + 1), id="deep"),
        pytest.param("[" * 100_000, id="bottomless"),
        pytest.param('{"amount": -' + "9" * 5000 + "}", id="huge number"),
        read_json('{"amount": 9000, "amount": 1}'),
    ],
)
def test_arguments_that_parsers_could_read_differently_are_blocked(arguments):
    assert "not one complete, unambiguous JSON object" in guards().objection(GuardedCall("refund", arguments))
    assert guards().objection(GuardedCall("other", arguments)) is None


def test_a_bound_without_a_type_says_nothing_about_a_string():
    call = GuardedCall("refund", '{"amount": "9000"}')
    assert guards().objection(call) is None
    assert guards(arguments={"properties": {"amount": {"type": "number", "maximum": 500}}}).objection(call)


@pytest.mark.parametrize(
    ("pattern", "tool", "namespace", "covered"),
    [
        ("refund", " Refund", "", True),
        ("refund", "refund_status", "", False),
        ("refund", "refund", "billing", True),
        ("billing.*", "refund", "billing", True),
        ("billing.refund", "refund", "shop", False),
        ("mcp__*__delete", "mcp__files__delete", "", True),
        ("a?[b]", "axb", "", False),
        ("a?[b]", "a?[b]", "", True),
    ],
)
def test_which_tools_a_guard_covers(pattern, tool, namespace, covered):
    assert guards(pattern).covers(tool, namespace) is covered


def test_every_guard_on_a_tool_must_pass():
    both = Guards([Guard(tool="*", arguments={"required": ["reason"]}), Guard(tool="refund", arguments=LIMIT)])
    assert "required" in both.objection(GuardedCall("refund", {"amount": 1}))
    assert "maximum" in both.objection(GuardedCall("refund", {"amount": 501, "reason": "x"}))
    assert both.objection(GuardedCall("refund", {"amount": 1, "reason": "x"})) is None


@pytest.mark.parametrize("dialect", [{}, {"$schema": "http://json-schema.org/draft-07/schema#"}])
def test_an_amount_in_cents_is_a_multiple_of_a_cent(dialect):
    cents = guards(arguments={**dialect, "properties": {"amount": {"multipleOf": 0.01}}})
    for amount in ("19.99", "0.07", "20", "1e300", "true"):
        assert cents.objection(GuardedCall("refund", f'{{"amount": {amount}}}')) is None
    assert "multipleOf (0.01)" in cents.objection(GuardedCall("refund", '{"amount": 19.995}'))


def test_false_bans_a_tool():
    assert guards(arguments=False).objection(GuardedCall("refund", "{}")) == "the call is not allowed"


def test_free_text_is_checked_as_text_only_by_a_schema_for_text():
    no_rm = guards("sh", {"type": "string", "not": {"pattern": r"\brm\b"}})
    assert no_rm.objection(GuardedCall("sh", "ls", free_text=True)) is None
    assert no_rm.objection(GuardedCall("sh", "rm x", free_text=True))
    assert guards().objection(GuardedCall("refund", "amount=9000", free_text=True))
    assert guards().objection(GuardedCall("refund", '{"amount": 9000}', free_text=True))


def test_a_check_that_cannot_finish_blocks():
    looping = guards(arguments={"properties": {"a": {"$ref": "#/properties/a"}}})
    assert looping.objection(GuardedCall("refund", {"a": 1})) == "its arguments could not be checked"


@pytest.mark.parametrize(
    "schema",
    [
        True,
        {"$defs": {"small": {"maximum": 5}}, "properties": {"a": {"$ref": "#/$defs/small"}}},
        {"properties": {"$ref": {"const": {"$ref": "elsewhere"}}}, "x-owner": "billing", "title": "t"},
        {"$schema": "http://json-schema.org/draft-07/schema#", "items": [{"type": "string"}], "additionalItems": False},
        {"if": {"required": ["a"]}, "then": {"required": ["b"]}},
    ],
)
def test_good_schemas(schema):
    assert schema_problems(schema, ()) == []


@pytest.mark.parametrize(
    ("schema", "message"),
    [
        ({"properties": {"a": {"maximum": "500"}}}, "properties.a.maximum: is not valid"),
        ({"properties": {"a": {"maximun": 500}}}, "did you mean `maximum`"),
        ({"amount": {"maximum": 500}}, "amount: is not a JSON Schema keyword"),
        ({"pattern": "("}, "pattern: is not valid"),
        ({"type": "float"}, "'float' is not one of"),
        ({"anyOf": [{"$ref": "https://example.invalid/limits.json"}]}, "is remote"),
        ({"properties": {"a": {"$dynamicRef": "limits.json#a"}}}, "is remote"),
        ({"$ref": "#/x-hidden", "x-hidden": {"$ref": "limits.json"}}, "points to nothing"),
        ({"$ref": "#/$defs/missing"}, "points to nothing"),
        ({"$ref": "#/title", "title": "text"}, "points to nothing"),
        ({"$ref": "#"}, "refers to itself"),
        ({"$schema": "http://["}, "is not valid"),
        ({"pattern": "a{99999999999999999999}"}, "is not valid"),
        ({"$schema": ["x"]}, "must be a string"),
        ({"const": datetime.date(2026, 1, 1)}, "not plain JSON"),
        ({"properties": {True: {}}}, "not plain JSON"),
    ],
)
def test_bad_schemas_are_named(schema, message):
    (problem,) = schema_problems(schema, ())
    assert message in problem.described("policy.yaml")
