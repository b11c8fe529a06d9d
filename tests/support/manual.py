"""The examples in the docs, so that tests run what readers copy."""

import re
from pathlib import Path

DOCS = Path(__file__).parents[2] / "docs"
USUAL_URL = "http://127.0.0.1:8787"


def example(page, heading, language, url=USUAL_URL):
    """The first block in that language under the heading, pointed at the proxy that listens at `url`."""
    section = (DOCS / page).read_text("utf-8").partition(f"# {heading}\n")[2]
    return re.search(rf"```{language}\n(.*?)```", section, re.DOTALL)[1].replace(USUAL_URL, url)


def python_example(page, heading, url=USUAL_URL):
    return example(page, heading, "python", url)
