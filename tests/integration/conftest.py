import pytest

from tests.integration.tap import Tap


@pytest.fixture
def tapped(start_proxy):
    """`tapped(budget=...)`: a proxy, behind a tap that records the client's side."""
    taps = []

    def start(**options):
        taps.append(Tap(start_proxy(**options)))
        return taps[-1]

    yield start
    for tap in taps:
        tap.close()
