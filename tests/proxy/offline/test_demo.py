import os
import re
import signal
import subprocess
import sys
from itertools import takewhile

import pytest

from tests.support.proxy import ProxyClient

COMMAND = [sys.executable, "-m", "prefold", "demo"]


@pytest.fixture
def environment(tmp_path, upstream):
    """With an HTTP proxy set, as on many company laptops."""
    (tmp_path / "temporary").mkdir()
    inherited = {name: value for name, value in os.environ.items() if not name.lower().endswith("_proxy")}
    folders = {"TMPDIR": str(tmp_path / "temporary"), "XDG_DATA_HOME": str(tmp_path / "home")}
    return inherited | folders | {"HTTP_PROXY": upstream.url, "HTTPS_PROXY": upstream.url}


def test_the_demo_shows_its_scenes_keeps_the_dashboard_open_and_leaves_nothing(environment, upstream, tmp_path):
    with subprocess.Popen(COMMAND, env=environment, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as demo:
        try:
            told = " ".join("".join(takewhile(lambda line: "Ctrl-C" not in line, demo.stdout)).split())
            url, token = re.search(r"Dashboard (\S+)/prefold/ Sign in with (\w+)", told).groups()
            with ProxyClient(url).http as http:
                summary = http.get("/prefold/summary", headers={"Authorization": f"Bearer {token}"}).json()
        finally:
            demo.send_signal(signal.SIGTERM)
        assert (demo.stderr.read(), demo.wait()) == ("", 0)
    assert "SIMULATED" in told
    assert re.search(r"\[m\d+\] \w+", told)
    assert re.search(r"<prefold-turn m3 tool search> billing/\S+:\d+: total", told)
    assert re.search(r"has the note whole: .*Done: every module .* update the changelog", told)
    assert "to 0, and prefold tells why: system_changed" in told
    assert re.findall(r"Prefold-Cache: (\w+) You have (\d+)", told) == [("miss", "30"), ("hit", "30"), ("miss", "14")]
    assert "issue_refund was blocked" in told
    assert {group["model"] for group in summary["groups"]} == {"simulated-model"}
    assert {cause["cause"] for cause in summary["causes"]} == {"fold", "system_changed"}
    assert summary["totals"]["cost_usd"] < summary["totals"]["direct_cost_usd"]
    assert not upstream.requests
    assert [path.name for path in tmp_path.rglob("*")] == ["temporary"]


def test_the_demo_can_exit_by_itself_and_keep_its_records(environment, tmp_path):
    done = subprocess.run([*COMMAND, "--exit", "--data-dir", tmp_path / "kept"], env=environment, capture_output=True)
    assert (done.returncode, done.stderr) == (0, b"")
    assert b"Saved an estimated" in done.stdout and b"Sign in" not in done.stdout
    assert any((tmp_path / "kept").iterdir())
