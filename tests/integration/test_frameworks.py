"""Each framework's recipe runs as the manual gives it: its model writes a note, and reads a folded turn back."""

import json
import sys

import pytest
import yaml
from aiohttp import web

from prefold.apis.routing.paths import route_of
from prefold.request.identity import hash_of
from tests.integration.agents import DONE, last_line_of, numbered_reply
from tests.support.clouds import AWS_KEY_ID, AWS_REGION, AWS_SECRET, KEY, Bedrock
from tests.support.manual import example, python_example
from tests.support.packages import ROOT, Conda, Npm, Pip, offline_environment
from tests.support.wire import check_structure, prose

PYTHON = {
    "OpenAI Agents SDK": Pip(("openai-agents==0.30.0",)),
    "Pydantic AI": Pip(("pydantic-ai-slim[openai]==2.84.0",)),
    "LangGraph": Pip(("langgraph==1.3.6", "langchain==1.7.1", "langchain-openai==1.8.11")),
}
ON_AWS = Pip(("strands-agents==1.70.0", "langchain-aws==1.10.4"))
NODE, VERCEL = Conda(("nodejs=22",)), Npm(("ai@7.1.5", "@ai-sdk/openai@4.0.133"))

BUDGET = 8000
FIRST_THOUGHT = prose(1100, 0)
NOTE = "The plan has three stages, and the second is done."


class Planner:
    """A `reply` that thinks aloud until a reminder comes, writes a note, and then asks for its first thought."""

    def __init__(self):
        self.steps = []

    def __call__(self, received):
        number = len(self.steps)
        if "read" in self.steps:
            return {"text": DONE}
        if "<prefold-ledger>" in received.text:
            step, text, call = "read", "", ("prefold_read", {"what": "m2"})
        elif "<prefold-reminder>\\n" in received.text:
            step, text, call = "note", "", ("prefold_note", {"text": NOTE})
        else:
            step, text, call = "think", prose(1100, number), ("prefold_read", {"what": "m1"})
        self.steps.append(step)
        return {"text": text, "calls": [(f"call_{number}", call[0], json.dumps(call[1]))]}


@pytest.fixture
def planning(tapped, upstream, tmp_path):
    """Runs a shell script under the manual's variables, and checks what the model saw."""

    async def answer(request, received):
        api, reply = route_of("POST", request.path).api, planner(received)
        return web.json_response(numbered_reply(api, len(upstream.requests), reply))

    planner, upstream.handler = Planner(), answer

    def run(script):
        tap = tapped(budget=BUDGET)
        variables = example("clients.md", "SDKs and frameworks", "sh", tap.url)
        settings = {
            "OPENAI_API_KEY": "sk-test",
            "OPENAI_AGENTS_DISABLE_TRACING": "1",
            "PYTHONPATH": str(ROOT / "proxy"),
        }
        assert output_of(["sh", "-ec", variables + script], tmp_path, **settings) == DONE

        assert planner.steps[-2:] == ["note", "read"]
        assert not tap.reported("Prefold-Warnings")
        assert max(map(int, tap.reported("Prefold-Tokens-Sent"))) <= BUDGET
        folded, answered = (request.text for request in upstream.requests[-2:])
        assert NOTE in folded
        assert (FIRST_THOUGHT[:2000] in folded, FIRST_THOUGHT[:2000] in answered) == (False, True)
        check_structure(route_of("POST", upstream.last.path).api, upstream.last.json)

    return run


def output_of(command, folder, **variables):
    return last_line_of(command, folder, offline_environment(folder / "home", **variables))


@pytest.mark.parametrize("framework", PYTHON)
def test_a_python_recipe(planning, tmp_path, framework):
    (tmp_path / "recipe.py").write_text(python_example("clients.md", framework))
    planning(f"{PYTHON[framework].program('python')} recipe.py")


def test_the_vercel_recipe(planning, tmp_path):
    VERCEL.install()
    (tmp_path / "node_modules").symlink_to(VERCEL.folder / "node_modules")
    (tmp_path / "recipe.mjs").write_text(example("clients.md", "Vercel AI SDK", "js"))
    saving = example("clients.md", "Vercel AI SDK", "sh").replace("prefold ", f"{sys.executable} -m prefold ", 1)
    planning(f"{saving}{NODE.program('node')} recipe.mjs")


@pytest.mark.parametrize(
    "use",
    [
        "from strands import Agent; from strands.models import BedrockModel\n"
        "model = BedrockModel(model_id=MODEL, boto_session=session, endpoint_url=client.meta.endpoint_url)\n"
        "from strands.agent.conversation_manager import NullConversationManager\n"
        "print(Agent(model, callback_handler=None, conversation_manager=NullConversationManager())('Hello.'))",
        "from langchain_aws import ChatBedrockConverse\n"
        "print(ChatBedrockConverse(model=MODEL, client=client, region_name='eu-west-3').invoke('Hello.').text)",
    ],
    ids=["Strands", "LangChain"],
)
def test_the_boto3_recipe_serves_frameworks_on_aws(start_process, upstream, tmp_path, use):
    upstream.handler = bedrock = Bedrock()
    bedrock.reply = {"text": DONE}
    policy = yaml.safe_load(example("clients.md", "boto3", "yaml").replace("HASH", hash_of(KEY)))
    policy["upstreams"]["bedrock"]["url"] = upstream.url
    (tmp_path / "policy.yaml").write_text(yaml.safe_dump(policy))
    no_metadata = {"AWS_EC2_METADATA_DISABLED": "true"}
    identity = {"AWS_ACCESS_KEY_ID": AWS_KEY_ID, "AWS_SECRET_ACCESS_KEY": AWS_SECRET, "AWS_REGION": AWS_REGION}
    proxy = start_process("--policy", tmp_path / "policy.yaml", env=identity | no_metadata | {"HOME": str(tmp_path)})
    program = f"{python_example('clients.md', 'boto3', proxy.url)}\nMODEL = 'global.anthropic.claude-sonnet-5-5'\n{use}"

    assert output_of([ON_AWS.program("python"), "-c", program], tmp_path, PREFOLD_KEY=KEY, **no_metadata) == DONE

    assert [AWS_KEY_ID in request.headers["Authorization"] for request in upstream.requests] == [True, True]
