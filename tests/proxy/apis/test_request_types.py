"""Every type in the SDKs' request unions either leaves at a fold, or is listed here as one that must stay.

An unknown type stays for ever, so a common one would fill the budget. When an SDK gains a type, a test here fails.
"""

from typing import get_args

import pytest
from anthropic.types.beta import BetaContentBlockParam, BetaToolResultBlockParam
from google.genai.types import Part
from openai.types.beta import BetaResponseInputItemParam
from openai.types.chat import ChatCompletionMessageParam
from openai.types.responses import ResponseInputItemParam
from typing_extensions import get_type_hints, is_typeddict

from prefold.apis.registry import APIS
from prefold_policies.prompt.conversation import Api
from prefold_policies.prompt.item import Survival


def members_of(union):
    return [union] if is_typeddict(union) else [member for each in get_args(union) for member in members_of(each)]


def field_of(union, name):
    return [hints[name] for member in members_of(union) if name in (hints := get_type_hints(member))]


def literals(hint):
    return {hint} if isinstance(hint, str) else {value for each in get_args(hint) for value in literals(each)}


def names_in(*unions, key="type"):
    return {name for union in unions for hint in field_of(union, key) for name in literals(hint)}


def staying(api, names, item_of):
    assert len(names) > 3
    return {name for name in names if APIS[api].format.read_item(b"{}", item_of(name)).survival is not Survival.LEAVES}


def message_with(block_type):
    return {"role": "user", "content": [{"type": block_type, "text": "Hi.", "refusal": "No.", "content": "Hi."}]}


def test_messages_blocks():
    names = names_in(BetaContentBlockParam, *field_of(BetaToolResultBlockParam, "content"))
    change_the_tools = {
        "tool_addition",
        "tool_removal",
        "tool_reference",
        "tool_search_tool_result",
        "mcp_tool_listing",
    }
    assert staying(Api.MESSAGES, names, message_with) == change_the_tools | {
        "compaction",
        "container_upload",
        "fallback",
    }


@pytest.mark.parametrize("union", [ResponseInputItemParam, BetaResponseInputItemParam], ids=["stable", "beta"])
def test_responses_items(union):
    change_the_tools = {"additional_tools", "tool_search_call", "tool_search_output", "mcp_list_tools"}
    others = {"configuration_update", "reasoning_deadline", "compaction", "compaction_trigger"}
    items = staying(Api.RESPONSES, names_in(union), lambda name: {"type": name, "role": "user"})
    assert items == change_the_tools | others


def test_responses_content():
    messages = [member for member in members_of(ResponseInputItemParam) if names_in(member) == {"message"}]
    names = names_in(*(hint for message in messages for hint in field_of(message, "content")))
    assert staying(Api.RESPONSES, names, message_with) == {"input_video_reference"}  # later calls name the video


def test_chat_roles_and_content():
    assert not staying(Api.CHAT, names_in(ChatCompletionMessageParam, key="role"), lambda role: {"role": role})
    assert not staying(Api.CHAT, names_in(*field_of(ChatCompletionMessageParam, "content")), message_with)


def test_gemini_parts():
    describe_another_field = {name for name in Part.model_fields if name.endswith("_metadata")}
    describe_another_field |= {"thought", "media_resolution", "media_processing"}
    names = Part.model_fields.keys() - describe_another_field
    assert not staying(Api.GEMINI, names, lambda name: {"parts": [{name: "Hi."}]})
