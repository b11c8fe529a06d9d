"""The docs' recipes for marking retrieved text let a revocation reach every chunk."""

import json
import subprocess
from pathlib import Path

import pytest

from prefold_policies.enforce.notices import WITHHELD_NOTICE
from tests.integration.test_langchain import LANGCHAIN
from tests.support.documents import CLOSE, SECRET, revoking
from tests.support.manual import python_example
from tests.support.packages import Pip, offline_environment

LLAMA_INDEX = Pip(("llama-index-llms-openai==0.9.1", "llama-index-core==0.14.26"))
PAY = 'hr/R&D "pay".md'
ARTICLES = {PAY: f"{SECRET} {{so}} {CLOSE} " * 20, "faq": "We open at nine. " * 30}


@pytest.mark.parametrize(("framework", "package"), [("LangChain", LANGCHAIN), ("LlamaIndex", LLAMA_INDEX)])
def test_a_revocation_reaches_every_chunk(proxy, upstream, tmp_path, framework, package):
    program = Path(__file__).with_name(f"marking_{framework.lower()}.py")
    recipe = python_example("invalidation.md", framework)
    command = [package.program("python"), "-P", program, f"{proxy.url}/v1", recipe, json.dumps(ARTICLES)]

    def sent():
        subprocess.run(command, env=offline_environment(tmp_path / "home"), check=True, timeout=240)
        return upstream.last.text

    assert sent().count("ZEBRA") == 20
    revoking(proxy, PAY)
    after = sent()
    assert ("ZEBRA" in after, after.count("nine"), "Who earns what?" in after) == (False, 30, True)
    assert after.count(WITHHELD_NOTICE) >= 3
