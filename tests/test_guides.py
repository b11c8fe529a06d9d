"""The guides' own policies, code and commands do what the guides say."""

import re
import shlex

import yaml
from typer.testing import CliRunner

from prefold.cli import app
from tests.support.manual import DOCS
from tests.support.proxy import ADMIN_TOKEN


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (DOCS / page).read_text("utf-8"), re.DOTALL)


def run_commands(page, beginning, proxy=None):
    """Runs the page's command lines that begin so, and returns what they print."""
    lines = [line for block in blocks(page, "sh") for line in block.splitlines() if line.startswith(beginning)]
    environment = {"PREFOLD_URL": proxy and proxy.url, "PREFOLD_ADMIN_TOKEN": ADMIN_TOKEN}
    results = [CliRunner().invoke(app, shlex.split(line)[1:], env=environment) for line in lines]
    assert {result.exit_code for result in results} == {0}, [result.output for result in results]
    return "".join(result.stdout for result in results)


def test_the_guide_for_an_application(start_proxy, upstream, monkeypatch):
    page, printed = "applications.md", []
    monkeypatch.setenv("OPENAI_API_KEY", "sk-test")
    proxy = start_proxy(policy=blocks(page, "yaml")[0])

    def chat():
        source = blocks(page, "python")[0].replace("http://127.0.0.1:8787", proxy.url)
        exec(source, {"print": lambda *words: printed.append(" ".join(words).strip())})
        proxy.flush()

    chat()
    chat()
    assert "within 30 days" in upstream.last.text
    run_commands(page, "prefold invalidate permission", proxy)
    chat()
    assert printed == ["miss", "hit", "miss document_withheld"]
    assert "within 30 days" not in upstream.last.text
    run_commands(page, "prefold invalidate document", proxy)


def test_the_guide_for_an_organisation(start_proxy, upstream, monkeypatch, tmp_path):
    page, path = "organisation.md", tmp_path / "policy.yaml"
    monkeypatch.setenv("OPENAI_API_KEY", "sk-held")
    monkeypatch.chdir(tmp_path)
    key, (policy, trial) = yaml.safe_load(run_commands(page, "prefold key new")), blocks(page, "yaml")
    policy = policy.replace("KEY_SHA256", str(key["key_sha256"])).replace("https://api.openai.com", upstream.url)
    body = re.search(r"-d '(.*)'", "".join(blocks(page, "sh")))[1].encode()
    for text, is_enforced in (policy, False), (policy.replace("observe", "enforce") + trial, True):
        path.write_text(text)
        assert "100000" in run_commands(page, "prefold policy").replace(",", "")
        proxy = start_proxy(policy=path)
        assert proxy.post("/v1/chat/completions", body).status_code == 401
        proxy.post("/v1/chat/completions", body, {"Authorization": f"Bearer {key['key']}"}).raise_for_status()
        assert upstream.last.headers["Authorization"] == "Bearer sk-held"
        assert ("internal prices" in upstream.last.text) == is_enforced
