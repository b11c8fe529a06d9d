"""A loaded policy, and what it comes to for one request."""

import json
from collections.abc import Mapping
from functools import lru_cache, reduce

from prefold_policies.policy.document import ModelEntry, PolicyDocument
from prefold_policies.policy.effective import EffectivePolicy
from prefold_policies.policy.guards import Guards
from prefold_policies.policy.matching import Condition, RuleSet, matches, positions, rule_set
from prefold_policies.policy.settings import Guard, Mode, Settings
from prefold_policies.policy.share import is_in_share
from prefold_policies.prompt.conversation import Api
from prefold_policies.prompt.item import digest_of
from prefold_policies.prompt.model_names import bare_name
from prefold_policies.prompt.models import profile_of

MAX_MODEL_NAME = 512
REMEMBERED_CALLERS = 16_384
REMEMBERED_OUTCOMES = 4096


class Policy:
    """Never changes: a reload makes a new one, so a request sees one policy from start to end."""

    def __init__(
        self,
        document: PolicyDocument,
        references: Mapping[str, str] | None = None,
        provider_keys: Mapping[str, str] | None = None,
    ) -> None:
        """`references` has each reference file's text by name, and `provider_keys` each held key by upstream."""
        self.document = document
        self.references = references or {}
        self.provider_keys = provider_keys or {}
        self.version = _version(document, self.references)
        self.admits_unknown_keys = document.admits_unknown_keys
        self.tenant_by_key = {key: name for name, tenant in document.tenants.items() for key in tenant.key_sha256}
        holding = {name for name, upstream in document.upstreams.items() if upstream.holds_credentials}
        self.tenants_with_held_keys = {
            name for name, tenant in document.tenants.items() if holding.intersection(tenant.upstream)
        }

        rules = document.rules
        self._rule_names = document.rule_names
        self.rules_by_name = dict(zip(self._rule_names, rules, strict=True))
        self._shares = {at: rule.match.share for at, rule in enumerate(rules) if rule.match.share is not None}
        self._trials = sum(1 << position for position in self._shares)
        # A trial closes no route: a caller can choose its side.
        binding = rule_set(rule.match.share in (None, 1) for rule in rules)
        self._restricting = binding & rule_set(rule.set.restricts_in_any_mode for rule in rules)
        self._budgeting = binding & rule_set(rule.set.budget.max_input_tokens for rule in rules)
        self._setting_mode = binding & rule_set("mode" in rule.set.model_fields_set for rule in rules)
        self._guarding = rule_set(rule.set.guards for rule in rules)
        self._enforcing = rule_set(
            "mode" in rule.set.model_fields_set and rule.set.mode != Mode.OBSERVE for rule in rules
        )
        self.restricts = bool(
            document.defaults.restricts_in_any_mode
            or document.defaults.budget.max_input_tokens
            or self._restricting | self._budgeting
        )
        self.needs_model = self.restricts or any(upstream.models for upstream in document.upstreams.values())

        self._entries = {_plain(name): entry for name, entry in document.models.items()}
        self._patterns = sorted((name for name in self._entries if "*" in name), key=len)
        self._tenant = Condition([rule.match.tenant for rule in rules])
        self._principal = Condition([rule.match.principal for rule in rules])
        self._model = Condition([rule.match.model and list(map(_plain, rule.match.model)) for rule in rules])
        self._api = Condition([rule.match.api for rule in rules])

        # Principals are many and outcomes are few, so a flood of new principals pushes out no outcome.
        self._caller_rules = lru_cache(REMEMBERED_CALLERS)(self._match_caller)
        self._call_rules = lru_cache(REMEMBERED_OUTCOMES)(self._match_call)
        self._is_one_of = lru_cache(REMEMBERED_OUTCOMES)(self._match_model)
        self._effective = lru_cache(REMEMBERED_OUTCOMES)(self._make_effective)
        self._settings = lru_cache(REMEMBERED_OUTCOMES)(self._merge_settings)
        self._guards = lru_cache(REMEMBERED_OUTCOMES)(self._compile_guards)
        self._preamble = lru_cache(REMEMBERED_OUTCOMES)(self._join_preamble)

    def resolve(
        self, tenant: str, principal: str | None, model: str, api: Api, conversation: str | None = None
    ) -> EffectivePolicy:
        """`conversation` is its id or its `name_by_opening`. With none, a request is outside every share below 1."""
        model = model[:MAX_MODEL_NAME]  # bounds the memos; a longer name is not admitted
        by_caller, by_call = self._caller_rules(tenant, principal), self._call_rules(model, api)
        trials = by_caller & by_call & self._trials
        if self._trials:
            by_caller &= ~self._trials | self._drawn(trials, conversation)
        effective = self._effective(by_caller & by_call, trials, model)
        if not model and effective.settings.mode is Mode.OBSERVE:
            # Hiding the model, in a batch or an unreadable body, must not shed a rule that enforces for it.
            return self._effective(by_caller & (by_call | self._api.met_by(api, among=self._enforcing)), trials, model)
        return effective

    def may_restrict(self, tenant: str, principal: str | None) -> bool:
        """Whether this caller is restricted for any model or API: the test for a route that hides both."""
        defaults, rules = self.document.defaults, self._caller_rules(tenant, principal)
        if defaults.restricts_in_any_mode or rules & self._restricting:
            return True
        return bool(defaults.budget.max_input_tokens or rules & self._budgeting) and not self._is_switched_off(rules)

    def may_guard(self, tenant: str, principal: str | None) -> bool:
        return bool(self.document.defaults.guards or self._caller_rules(tenant, principal) & self._guarding)

    def entry_of(self, model: str) -> ModelEntry | None:
        """What the `models` section says of this name, over what it says of the models that the name is like."""
        entries = [entry for name in reversed(self._names_of(model)) if (entry := self._own_entry(name))]
        return reduce(ModelEntry.overlaid, entries) if entries else None

    def is_one_of(self, model: str, patterns: tuple[str, ...]) -> bool:
        return self._is_one_of(model[:MAX_MODEL_NAME], patterns)

    def _is_switched_off(self, rules: RuleSet) -> bool:
        """Whether a caller with these rules is in `policy_only` mode for every model and API."""
        is_off = self.document.defaults.mode is Mode.POLICY_ONLY
        for position in positions(rules & self._setting_mode):
            rule = self.document.rules[position]
            if rule.set.mode is not Mode.POLICY_ONLY:
                is_off = False
            elif rule.match.model is None and rule.match.api is None:
                is_off = True
        return is_off

    def _own_entry(self, name: str) -> ModelEntry | None:
        """Every entry that matches applies. A longer pattern overrides a shorter one, and the exact name both."""
        last_part = name.rpartition("/")[2]
        keys = [key for key in self._patterns if matches((key,), name) or matches((key,), last_part)]
        entries = [self._entries[key] for key in (*keys, name) if key in self._entries]
        return reduce(ModelEntry.overlaid, entries) if entries else None

    def _names_of(self, model: str) -> list[str]:
        """The name as given, in lower case, then the model that the `models` section says it is like, and so on."""
        names = [_plain(model)]
        while (entry := self._own_entry(names[-1])) and entry.like and _plain(entry.like) not in names:
            names.append(_plain(entry.like))
        return names

    def _drawn(self, trials: RuleSet, conversation: str | None) -> RuleSet:
        return sum(
            [1 << at for at in positions(trials) if is_in_share(self._rule_names[at], self._shares[at], conversation)]
        )

    def _match_model(self, model: str, patterns: tuple[str, ...]) -> bool:
        return any(matches(tuple(map(_plain, patterns)), name) for name in self._names_of(model))

    def _match_caller(self, tenant: str, principal: str | None) -> RuleSet:
        return self._principal.met_by(principal, among=self._tenant.met_by(tenant))

    def _match_call(self, model: str, api: Api) -> RuleSet:
        rules = 0
        for name in self._names_of(model):
            # A host's name, such as "openai/gpt-5.6", must not shed the rules for "gpt-*".
            for spelling in (name, name.rpartition("/")[2], bare_name(name)):
                rules |= self._model.met_by(spelling)
        return rules & self._api.met_by(api)

    def _make_effective(self, rules: RuleSet, trials: RuleSet, model: str) -> EffectivePolicy:
        settings = self._settings(rules)
        entry = self.entry_of(model)
        known_as = self._names_of(model)[-1] if entry and entry.like else model
        return EffectivePolicy(
            settings=settings,
            profile=profile_of(known_as).overlaid(entry) if entry else profile_of(model),
            preamble=self._preamble(settings.instructions, settings.reference_files),
            guards=self._guards(rules & self._guarding),
            priced_as=known_as,
            version=self.version,
            rules=tuple(self._rule_names[position] for position in positions(rules)),
            trials=tuple(self._rule_names[position] for position in positions(trials)),
            sets_window=bool(entry and entry.window),
        )

    def _merge_settings(self, rules: RuleSet) -> Settings:
        settings = self.document.defaults
        for position in positions(rules):
            settings = settings.overlaid(self.document.rules[position].set)
        return settings.overlaid(Settings(guards=self._all_guards(rules)))

    def _all_guards(self, rules: RuleSet) -> tuple[Guard, ...]:
        added = (guard for position in positions(rules) for guard in self.document.rules[position].set.guards)
        return (*self.document.defaults.guards, *added)

    def _compile_guards(self, rules: RuleSet) -> Guards:
        return Guards(self._all_guards(rules))

    def _join_preamble(self, instructions: str, files: tuple[str, ...]) -> str:
        texts = (text.strip() for text in (instructions, *(self.references[name] for name in files)))
        return "\n\n".join(text for text in texts if text)


def _plain(model: str) -> str:
    return model.strip().lower().removeprefix("models/")  # Gemini's long form


def _version(document: PolicyDocument, references: Mapping[str, str]) -> str:
    """A digest of the meaning. Keys are left out, so that rotating one empties no cache."""
    meaning = document.model_dump(mode="json", exclude={"rules": True, "tenants": {"__all__": {"key_sha256"}}})
    meaning["admits_unknown_keys"] = document.admits_unknown_keys
    meaning["rules"] = [
        (name, rule.match.model_dump(mode="json"), rule.set.model_dump(mode="json", exclude_unset=True))
        for name, rule in zip(document.rule_names, document.rules, strict=True)
    ]
    meaning["references"] = {name: text.strip() for name, text in references.items()}
    return digest_of(json.dumps(meaning, sort_keys=True).encode()).hex()[:16]
