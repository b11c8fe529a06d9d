"""What a fold writes may change only together with GENERATOR_VERSION, which is part of every stored key."""

from pathlib import Path

import pytest

from prefold_policies.compact.ledger import GENERATOR_VERSION
from tests.support import golden


@pytest.mark.parametrize(("name", "api"), golden.CASES)
def test_this_generator_version_writes_what_it_always_has(name, api):
    assert golden.written(name, api) == golden.path_of(name, api).read_text("utf-8"), golden.__doc__


def test_the_version_ends_in_the_digest_of_its_ledgers_so_they_cannot_change_without_it():
    assert GENERATOR_VERSION.endswith(f"-{golden.digest()}"), golden.__doc__


def test_the_manual_shows_a_real_ledger():
    manual = Path(__file__).parents[4] / "docs" / "ledger.md"
    assert golden.written("steered", "messages") in manual.read_text("utf-8")
