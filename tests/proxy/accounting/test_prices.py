import random
from datetime import UTC, datetime

import genai_prices
import pytest
from genai_prices.data import providers

from prefold.accounting.costs.prices import tariff_of
from prefold.apis.replies.usage import Usage
from prefold_policies.prompt.models import Price

NOW = datetime(2026, 12, 1, 12, tzinfo=UTC).timestamp()


def test_the_bundled_extract_prices_as_genai_prices_does():
    """If this fails after an upgrade, run scripts/update-prices."""
    chooser, compared = random.Random(0), 0
    for name in [model.id for provider in providers if provider.model_match for model in provider.models]:
        size, time = chooser.choice([9000, 150_000, 272_000, 272_001]), NOW + chooser.randrange(60 * 86_400)
        service = chooser.choice(["", "", "fast", "flex", "priority"])
        if "deepseek" in name:
            time = NOW + (time - NOW) % (3 * 86_400)  # that list cannot say that weekends are off-peak
        context = {"speed": service, "service_tier": service} if service else None
        usage = genai_prices.Usage(input_tokens=size, cache_read_tokens=4000, cache_write_tokens=900, output_tokens=70)
        try:
            at = datetime.fromtimestamp(time, UTC)
            listed = genai_prices.calc_price(usage, name, genai_request_timestamp=at, price_context=context)
        except LookupError:
            continue
        if listed.model_price.input_mtok is not None and listed.model_price.requests_kcount is None:
            cost = tariff_of(name, time, service=service).cost(Usage(size, 4000, 900, output=70))
            assert cost == pytest.approx(float(listed.total_price)), name
            compared += 1
    assert compared > 300


@pytest.mark.parametrize(
    "name",
    [
        "Claude-Opus-5-5",
        "anthropic/claude-opus-5.5",
        "global.anthropic.claude-opus-5-5-v1:0",
        "claude-opus-5-5@20261001",
        "claude-opus-5-5@default",
        "us-gov.anthropic.claude-opus-5-5",
        "databricks-claude-opus-5-5",
    ],
)
def test_a_routed_name_costs_what_the_bare_one_does(name):
    assert tariff_of(name, NOW) == tariff_of("claude-opus-5-5", NOW) is not None


@pytest.mark.parametrize(
    ("name", "cloud", "dollars"),
    [
        ("claude-mythos-5", "", 10),
        ("claude-mythos-5-1@default", "google", 10),
        ("claude-mythos-5-2", "", 8),
        ("claude-opus-5.6", "", 4),
        ("gemini-2.5-pro", "", 0.75),  # the Gemini API answers with Flash
        ("gemini-2.5-pro", "google", 1.25),
        ("google/gemini-2.5-pro", "google", 1.25),
        ("vertex_ai/gemini-2.5-pro", "", 1.25),
        ("us.anthropic.claude-opus-5-6-v1:0", "aws", 4.4),  # a regional profile costs a tenth more
        ("global.anthropic.claude-mythos-5", "aws", 10),
        ("arn:aws:bedrock:eu-west-3:123456789012:inference-profile/eu.amazon.nova-pro-v1:0", "aws", 0.8),
    ],
)
def test_a_model_costs_what_its_host_charges(name, cloud, dollars):
    assert tariff_of(name, NOW, cloud=cloud).tiers[0].input == dollars


@pytest.mark.parametrize("name", ["", "our-own-model", "gpt-made-up", "ft:gpt-5.4:acme::9AbC", "\ud800"])
def test_an_unknown_model_has_no_price(name):
    assert tariff_of(name, NOW) is None


@pytest.mark.parametrize(("name", "factor"), [("claude-opus-5-5", 2), ("gpt-6.1-sol", 2.5)])
def test_a_long_lived_write_costs_more(name, factor):
    tariff = tariff_of(name, NOW)
    assert tariff.cost(Usage(5000, 0, 5000, 5000)) == pytest.approx(factor * tariff.cost(Usage(5000)))


def test_deepseek_has_no_peak_at_weekends():
    friday, saturday = (datetime(2026, 12, day, 7, tzinfo=UTC).timestamp() for day in (4, 5))
    at_peak, off_peak = (tariff_of("deepseek-v4-pro", time).cost(Usage(1000)) for time in (friday, saturday))
    assert at_peak == 2 * off_peak


def test_fast_mode_doubles_a_policys_price_too():
    assert tariff_of("claude-opus-5-5", NOW, Price(input=3, output=10), "fast").cost(Usage(10**6, output=10**6)) == 26


def test_a_policys_price_replaces_the_list():
    usage = Usage(input=3_000_000, cache_read=1_000_000, cache_write=1_000_000, output=1_000_000)
    assert tariff_of("gpt-5.4", NOW, Price(input=2, output=10)).cost(usage) == 16
    assert tariff_of("ours", NOW, Price(input=2, output=10, cache_read=0, cache_write=3)).cost(usage) == 15
