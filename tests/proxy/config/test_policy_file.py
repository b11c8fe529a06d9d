"""Reloading."""

import asyncio

import pytest
from structlog.testing import capture_logs

from prefold.config.options import Options
from prefold.config.policy_file import PolicyFile
from prefold_policies.prompt.conversation import Api
from tests.support.policies import written


@pytest.fixture
async def watched(tmp_path):
    tasks = []

    def start(path):
        file = PolicyFile(Options(tmp_path, policy=path, budget=900))
        tasks.append(asyncio.create_task(file.watch(poll_seconds=0.01)))
        return file

    yield start
    for task in tasks:
        task.cancel()


def preamble(file):
    return file.current.resolve("default", None, "m", Api.CHAT).preamble


async def until(condition):
    async with asyncio.timeout(10):
        while not condition():
            await asyncio.sleep(0.005)


async def test_an_edit_takes_effect_and_the_flags_still_apply(tmp_path, watched):
    file = watched(written(tmp_path, "defaults: {instructions: one}"))
    before = file.current
    written(tmp_path, "defaults: {instructions: three}")
    await until(lambda: preamble(file) == "three")
    assert file.current.document.defaults.budget.max_input_tokens == 900
    assert before.resolve("default", None, "m", Api.CHAT).preamble == "one"


@pytest.mark.parametrize("damage", ["defaults: {instrutions: two}", "", None], ids=["typo", "emptied", "deleted"])
async def test_a_bad_file_is_reported_once_and_the_last_good_one_stays(tmp_path, watched, damage):
    path = written(tmp_path, "defaults: {instructions: one}")
    file = watched(path)
    with capture_logs() as logs:
        path.unlink() if damage is None else written(tmp_path, damage)
        await until(lambda: file.failed_reloads)
        await asyncio.sleep(0.05)
    assert (preamble(file), file.failed_reloads) == ("one", 1)
    assert [str(path) in entry["problems"][0] for entry in logs] == [True]
    written(tmp_path, "defaults: {instructions: mended}")
    await until(lambda: preamble(file) == "mended")


async def test_reference_files_are_watched_even_before_they_exist(tmp_path, watched):
    written(tmp_path, "one", "a.md")
    file = watched(written(tmp_path, "defaults: {reference_files: [a.md]}"))
    written(tmp_path, "three", "a.md")
    await until(lambda: preamble(file) == "three")
    written(tmp_path, "defaults: {reference_files: [a.md, b.md]}")
    await until(lambda: file.failed_reloads)
    written(tmp_path, "four", "b.md")
    await until(lambda: preamble(file) == "three\n\nfour")


async def test_a_mounted_config_map(tmp_path, watched):
    def publish(text):
        """As the kubelet does: a new folder, and then one rename of the `..data` link."""
        folder = tmp_path / f"..{text}"
        folder.mkdir()
        written(folder, f"defaults: {{instructions: {text}, reference_files: [a.md]}}")
        written(folder, text, "a.md")
        (tmp_path / "..data_tmp").symlink_to(folder.name)
        (tmp_path / "..data_tmp").replace(tmp_path / "..data")

    publish("one")
    for name in ("policy.yaml", "a.md"):
        (tmp_path / name).symlink_to(f"..data/{name}")
    file = watched(tmp_path / "policy.yaml")
    publish("two")
    await until(lambda: preamble(file) == "two\n\ntwo")
    assert file.failed_reloads == 0


def test_reload_reads_at_once_and_never_raises(tmp_path):
    file = PolicyFile(Options(tmp_path, policy=written(tmp_path, "version: 1")))
    written(tmp_path, "defaults: {instructions: two}")
    file.reload()
    written(tmp_path, b"\xff\x00")
    file.reload()
    assert (preamble(file), file.failed_reloads) == ("two", 1)


def test_reload_with_no_file_keeps_the_flags(tmp_path):
    file = PolicyFile(Options(tmp_path, budget=7))
    file.reload()
    assert (file.current.document.defaults.budget.max_input_tokens, file.failed_reloads) == (7, 0)
