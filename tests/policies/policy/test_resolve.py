"""What a policy comes to for one request."""

import gc
import re

from hypothesis import given, settings
from hypothesis import strategies as st

from prefold_policies.policy import policy as policy_module
from prefold_policies.policy.effective import EffectivePolicy
from prefold_policies.policy.guards import GuardedCall
from prefold_policies.policy.matching import matches
from prefold_policies.policy.policy import Policy
from prefold_policies.policy.schema import validated
from prefold_policies.policy.settings import Settings
from prefold_policies.prompt.conversation import Api
from prefold_policies.prompt.models import profile_of


def policy_of(references=None, **document):
    return Policy(validated(document), references)


def resolved(policy, tenant="default", principal=None, model="gpt-5.6", api=Api.CHAT):
    return policy.resolve(tenant, principal, model, api)


def limit(maximum):
    return {"tool": "refund", "arguments": {"properties": {"amount": {"maximum": maximum}}}}


def test_a_later_rule_overrides_only_the_values_that_it_gives():
    policy = policy_of(
        defaults={"budget": {"max_input_tokens": 64000, "on_overflow": "forward"}, "allowed_models": ["a", "b"]},
        rules=[
            {"name": "first", "set": {"budget": {"max_input_tokens": 100}, "instructions": "Be brief."}},
            {"name": "missed", "match": {"api": "gemini"}, "set": {"instructions": "No."}},
            {"set": {"budget": {"max_input_tokens": 200}, "allowed_models": ["c"]}},
        ],
    )
    effective = resolved(policy)
    assert effective.rules == ("first", "rule-3")
    assert effective.settings == Settings(
        budget={"max_input_tokens": 200, "on_overflow": "forward"}, instructions="Be brief.", allowed_models=["c"]
    )


def test_a_rule_can_restore_a_built_in_value():
    policy = policy_of(
        defaults={"mode": "observe", "allowed_models": ["a"], "budget": {"max_input_tokens": 5}},
        rules=[{"set": {"mode": "enforce", "allowed_models": None, "budget": {"max_input_tokens": None}}}],
    )
    assert resolved(policy).settings == Settings()
    assert policy.restricts
    assert not resolved(policy).restricts


def test_guards_add_up_and_no_rule_lifts_one():
    policy = policy_of(
        defaults={"guards": [limit(500)]},
        rules=[
            {"match": {"tenant": "strict"}, "set": {"guards": [limit(50)]}},
            {"set": {"guards": [limit(9000)]}},
            {"set": {"guards": []}},
        ],
    )

    def allowed(tenant):
        guards = resolved(policy, tenant).guards
        return [amount for amount in (10, 100, 1000) if not guards.objection(GuardedCall("refund", {"amount": amount}))]

    assert allowed("strict") == [10]
    assert allowed("other") == [10, 100]
    assert len(resolved(policy, "strict").settings.guards) == 3


def test_a_rule_on_principals_needs_one():
    policy = policy_of(rules=[{"name": "people", "match": {"principal": "*"}, "set": {}}])
    assert resolved(policy, principal="u1").rules == ("people",)
    assert resolved(policy).rules == ()


def test_no_spelling_of_a_model_sheds_its_rules():
    policy = policy_of(
        models={"Support-Prod": {"like": "gpt-5.6"}}, rules=[{"name": "gpt", "match": {"model": "GPT-*"}, "set": {}}]
    )
    for model in ("gpt-5.6", "GPT-5.6", " gpt-5.6", "openai/gpt-5.6", "models/gpt-5.6", "support-prod"):
        assert resolved(policy, model=model).rules == ("gpt",), model
    assert resolved(policy, model="not-gpt-5.6").rules == ()


def test_only_a_star_is_special_in_a_pattern():
    assert matches(("claude-opus-5[1m]",), "claude-opus-5[1m]")
    assert not matches(("claude-opus-5[1m]", "claude-opus-5?", "claude.opus-5*"), "claude-opus-5m")
    assert not matches((), "")
    assert not matches(("*a*a*a*a*a*a*a*a*b",), "a" * 1000)


def test_the_models_section_refines_the_profile_of_the_model_that_it_names():
    policy = policy_of(
        models={"prod": {"like": "claude-opus-5", "window": 5000, "price": {"input": 1, "output": 2}}, "gpt-4o": {}}
    )
    effective = resolved(policy, model="prod")
    assert (effective.priced_as, effective.profile.window, effective.profile.price.output) == ("claude-opus-5", 5000, 2)
    assert effective.profile.marks_on == profile_of("claude-opus-5").marks_on != ()
    assert resolved(policy, model="gpt-4o").profile == profile_of("gpt-4o")
    assert resolved(policy, model="other").priced_as == "other"


def test_a_model_takes_what_the_policy_says_of_the_one_that_it_is_like():
    models = {
        "gpt-5.6": {"price": {"input": 1, "output": 2}, "window": 9000},
        "prod": {"like": "gpt-5.6", "window": 5000},
        "canary": {"like": "Prod"},
        "a": {"like": "b"},
        "b": {"like": "a"},
    }
    policy = policy_of(models=models, rules=[{"name": "gpt", "match": {"model": "gpt-*"}, "set": {}}])
    for name in ("prod", "canary"):
        effective = resolved(policy, model=name)
        assert effective.profile.price.output == 2
        assert (effective.priced_as, effective.profile.window, effective.rules) == ("gpt-5.6", 5000, ("gpt",))
    assert resolved(policy, model="a").profile.window is None


def test_the_preamble_is_the_instructions_and_then_the_files():
    policy = policy_of(
        {"a.md": "Alpha\n", "b.md": "乙\n"},
        defaults={"instructions": "Be brief.\n", "reference_files": ["b.md", "a.md"]},
    )
    assert resolved(policy).preamble == "Be brief.\n\n乙\n\nAlpha"


def test_what_must_fail_closed():
    for restriction in (
        {"allowed_models": []},
        {"guards": [limit(1)]},
        {"instructions": "x"},
        {"reference_files": ["a"]},
        {"budget": {"max_input_tokens": 1}},
        {"provider_storage": {"long_cache_retention": "forbid"}},
    ):
        policy = policy_of({"a": "x"}, rules=[{"match": {"tenant": "t", "api": "gemini"}, "set": restriction}])
        assert policy.restricts
        assert policy.needs_model
        assert resolved(policy, "t", api=Api.GEMINI).restricts
        assert not resolved(policy, "t").restricts
        assert policy.may_restrict("t", None)
        assert not policy.may_restrict("other", None)
    assert not policy_of(defaults={"response_cache": {"enabled": True}}).restricts


def test_many_principals_share_one_outcome_and_many_models_take_bounded_room(monkeypatch):
    monkeypatch.setattr(policy_module, "REMEMBERED_OUTCOMES", 16)
    policy = policy_of(rules=[{"match": {"principal": "user-*"}, "set": {"instructions": "Hi"}}])
    first = resolved(policy, principal="user-0")
    assert all(resolved(policy, principal=f"user-{number}") is first for number in range(20_000))
    assert policy._caller_rules.cache_info().currsize == policy_module.REMEMBERED_CALLERS
    assert all(resolved(policy, principal="user-1", model=f"m{n}").settings is first.settings for n in range(200))
    assert sum(type(each) is EffectivePolicy and each.version == policy.version for each in gc.get_objects()) <= 17


names = st.text("ab", min_size=1, max_size=2)
patterns = st.none() | st.lists(st.text("ab*", min_size=1, max_size=3), max_size=2)
conditions = st.fixed_dictionaries(
    {"tenant": patterns, "principal": patterns, "model": patterns, "api": st.none() | st.lists(st.sampled_from(Api))}
)


@settings(derandomize=True, deadline=None, max_examples=100, database=None)
@given(st.lists(conditions, max_size=6), names, st.none() | names, names, st.sampled_from(Api))
def test_the_index_agrees_with_trying_each_rule_in_turn(rules, tenant, principal, model, api):
    request = {"tenant": tenant, "principal": principal, "model": model, "api": api}

    def met(patterns, value):
        return patterns is None or (value and any(re.fullmatch(each.replace("*", ".*"), value) for each in patterns))

    expected = [n for n, match in enumerate(rules, 1) if all(met(match[field], request[field]) for field in request)]
    policy = policy_of(rules=[{"match": match, "set": {}} for match in rules])
    assert policy.resolve(**request).rules == tuple(f"rule-{number}" for number in expected)
