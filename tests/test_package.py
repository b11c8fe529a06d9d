"""The built wheel, used from outside the checkout."""

import re
import subprocess
import sys
import zipfile
from collections import Counter
from pathlib import Path

import pytest

from tests.support import wire

ROOT = Path(__file__).parent.parent


def test_the_wheel_holds_all_that_the_proxy_needs_and_no_start_up_hook(tmp_path, start_process):
    subprocess.run([sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path], cwd=ROOT, check=True)
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        wheel.extractall(tmp_path / "site")
        assert not [name for name in wheel.namelist() if name.endswith(".pth")]
        assert {name.partition("/")[0] for name in wheel.namelist() if "dist-info" not in name} == {
            "prefold",
            "prefold_policies",
            "prefold_cache_keys",
        }
    proxy = start_process("--budget", 1500, cwd=tmp_path / "site")  # `python -m` looks in its own folder first
    assert (
        "fold"
        in proxy.post("/v1/chat/completions", wire.request("chat", wire.agent_run(20))).headers["Prefold-Actions"]
    )
    assert proxy.http.get("/prefold/").status_code == 200


@pytest.mark.parametrize("name", ["requirements.lock", "requirements-dev.lock", "requirements-image.lock"])
def test_a_lock_file_pins_hashes_and_names_no_address(name):
    lock = (ROOT / name).read_text()
    assert "://" not in lock
    assert all(line.endswith("\\") for line in lock.splitlines() if "==" in line)


def test_a_class_name_has_one_meaning():
    sources = [path for folder in ("proxy", "policies", "cache_keys") for path in (ROOT / folder).rglob("*.py")]
    names = Counter(name for path in sources for name in re.findall(r"(?m)^class ([A-Z]\w*)", path.read_text("utf-8")))
    assert [name for name, count in names.items() if count > 1] == []
