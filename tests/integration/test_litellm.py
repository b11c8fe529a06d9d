"""prefold and LiteLLM's proxy work in a chain, whichever of them the client calls."""

import sys

import anthropic
import openai
import pytest
import yaml

from tests.integration.servers import free_port, serving
from tests.support.manual import python_example
from tests.support.packages import LITELLM, offline_environment
from tests.support.wire import agent_run, check_structure, prose, request, user

MASTER_KEY = "sk-litellm-test-0123456789"
BUDGET = 4000
HISTORY = agent_run(40)
CALL = ("call_last", "read", '{"path": "README.md"}')


def litellm(upstream_url, folder, **litellm_settings):
    """Serves `coder` and `writer`, which are names of LiteLLM's own."""
    models = {
        "coder": {"model": "openai/gpt-4.1", "api_base": f"{upstream_url}/v1"},
        "writer": {"model": "anthropic/claude-sonnet-4-6", "api_base": upstream_url},
    }
    settings = {
        "model_list": [
            {"model_name": name, "litellm_params": target | {"api_key": "sk-provider"}}
            for name, target in models.items()
        ],
        "litellm_settings": litellm_settings,
        "general_settings": {"master_key": MASTER_KEY, "forward_client_headers_to_llm_api": True},
    }
    (folder / "litellm.yaml").write_text(yaml.safe_dump(settings))
    port = free_port()
    command = [LITELLM.program("litellm"), "--config", "litellm.yaml", "--host", "127.0.0.1", "--port", str(port)]
    environment = offline_environment(folder / "home")
    if litellm_settings:  # a hook needs prefold in LiteLLM's own Python, behind LiteLLM's own packages
        (folder / "sitecustomize.py").write_text(f"import sys; sys.path += {sys.path!r}")
        environment["PYTHONPATH"] = str(folder)
    return serving(command, port, cwd=folder, env=environment)


def check_both_apis(url, upstream, headers):
    """A streamed call in each API arrives folded and well formed, and its reply comes back whole."""
    upstream.reply = {"text": "One more file.", "calls": [CALL]}

    client = openai.OpenAI(base_url=f"{url}/v1", api_key=MASTER_KEY, default_headers=headers, max_retries=0)
    chunks = client.chat.completions.create(**request("chat", HISTORY, tools=["read"], model="coder"), stream=True)
    deltas = [choice.delta for chunk in chunks for choice in chunk.choices]
    assert "".join(delta.content or "" for delta in deltas) == "One more file."
    assert "".join(call.function.arguments for delta in deltas for call in delta.tool_calls or ()) == CALL[2]
    check_forwarded("chat", upstream.last)

    client = anthropic.Anthropic(base_url=url, api_key=MASTER_KEY, default_headers=headers, max_retries=0)
    with client.messages.stream(**request("messages", HISTORY, tools=["read"], model="writer")) as stream:
        assert stream.get_final_message().content[-1].input == {"path": "README.md"}
    check_forwarded("messages", upstream.last)
    assert "cache_control" in upstream.last.text


def check_forwarded(api, received):
    check_structure(api, received.json)
    assert "<prefold-ledger>" in received.text
    assert "sk-provider" in received.headers.get("x-api-key", received.headers.get("Authorization"))
    assert not [name for name in received.headers if "prefold" in name.lower()]


def test_litellm_in_front_passes_on_the_x_form_of_our_headers(proxy, upstream, tmp_path):
    with litellm(proxy.url, tmp_path) as url:
        check_both_apis(url, upstream, {"X-Prefold-Budget": str(BUDGET)})


def test_prefold_in_front_is_told_what_litellms_names_stand_for(start_proxy, upstream, tmp_path):
    policy = {"models": {"coder": {"like": "gpt-4.1"}, "writer": {"like": "claude-sonnet-4-6"}}}
    with litellm(upstream.url, tmp_path) as url:
        check_both_apis(start_proxy(policy, upstream=url).url, upstream, {"Prefold-Budget": str(BUDGET)})


def test_the_manuals_pre_call_hook_shapes_and_refuses(upstream, tmp_path):
    (tmp_path / "prefold_hook.py").write_text(python_example("library.md", "In a LiteLLM pre-call hook"))
    with litellm(upstream.url, tmp_path, callbacks="prefold_hook.hook") as url:
        client = openai.OpenAI(base_url=f"{url}/v1", api_key=MASTER_KEY, max_retries=0)
        client.chat.completions.create(**request("chat", agent_run(150), tools=["read"], model="coder"))
        check_forwarded("chat", upstream.last)
        with pytest.raises(openai.BadRequestError, match="maximum context length"):
            client.chat.completions.create(**request("chat", [user(prose(20_000))], model="coder"))
