import pytest
from genai_prices.data import providers

from prefold_policies.prompt.models import profile_of

HOSTED = {
    "claude-opus-5-6": [
        "us-gov.anthropic.claude-opus-5-6-v1:0",
        "global.anthropic.claude-opus-5-6-v1",
        "arn:aws:bedrock:us-east-1:123456789012:inference-profile/us.anthropic.claude-opus-5-6",
        "databricks-claude-opus-5-6",
        "vertex_ai/claude-opus-5-6@default[1m]",
        "claude-opus-latest",
    ],
    "claude-opus-5": [
        "claude-opus-5@default",
        "claude-opus-5-latest",
        "anthropic.claude-opus-5-v1:0",
        "Claude-Opus-5[1m]",
    ],
    "claude-sonnet-4-5": ["claude-sonnet-4-5@20250929", "anthropic--claude-4.5-sonnet"],
    "gpt-4.1-mini": ["ft:gpt-4.1-mini-2025-04-14:acme:support:9AbC", "gpt-4.1-mini.ft-0e20"],
    "gpt-5.6-sol": ["databricks-gpt-5-6-sol", "us.openai.gpt-5.6-sol", "openai/gpt-5.6-sol:nitro"],
    "gpt-6.1-sol": ["~openai/gpt-sol-latest"],
    "gemini-3.5-flash": ["databricks-gemini-3-5-flash", "gemini-flash-latest"],
    "gpt-oss-120b": ["openai.gpt-oss-120b-1:0", "gpt-oss:120b", "openai/gpt-oss-120b-maas"],
    "kimi-k2.5": ["accounts/fireworks/models/kimi-k2p5", "moonshotai.kimi-k2.5"],
    "deepseek-r1": ["us.deepseek.r1-v1:0"],
    "qwen3-coder-480b-a35b": ["qwen.qwen3-coder-480b-a35b-v1:0"],
    "glm-5.3": ["zai-org/GLM-5.3-FP8", "databricks-glm-5-3"],
}


@pytest.mark.parametrize(("own", "hosted"), [(own, name) for own, names in HOSTED.items() for name in names])
def test_a_hosts_name_for_a_model_changes_nothing(own, hosted):
    assert profile_of(own).window
    assert profile_of(hosted) == profile_of(own)


@pytest.mark.parametrize("family", ["deepseek", "qwen", "kimi", "glm", "minimax", "grok", "mistral", "gpt-oss"])
def test_an_open_model_has_the_largest_window_that_any_host_lists(family):
    """If this fails after an upgrade, run scripts/update-prices."""
    listed = [model for provider in providers for model in provider.models if family in model.id.lower()]
    chatting = [
        model
        for model in listed
        if not any(word in model.id.lower() for word in ("embed", "ocr", "rerank", "image", "tts"))
    ]
    windows = {model.id: model.context_window for model in chatting if model.context_window}
    assert len(windows) > 5
    assert [name for name, window in windows.items() if (profile_of(name).window or 0) < window] == []


@pytest.mark.parametrize("name", ["", "auto", "support-prod", "gpt-4", "qwen99", "our-model-latest"])
def test_a_name_that_tells_no_model_has_no_window(name):
    assert profile_of(name).window is None
