"""What a fold writes may change only together with GENERATOR_VERSION, which is part of every stored key."""

import pytest

from tests.support import golden


@pytest.mark.parametrize(("name", "api"), golden.CASES)
def test_this_generator_version_writes_what_it_always_has(name, api):
    assert golden.written(name, api) == golden.path_of(name, api).read_text("utf-8"), golden.__doc__
