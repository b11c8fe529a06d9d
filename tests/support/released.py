"""The stores that earlier releases wrote. `tests/cache_keys/released/make.py` made them."""

import json
import tarfile
import time
from pathlib import Path

RELEASED = Path(__file__).parents[1] / "cache_keys" / "released"


def unpack(store, folder, monkeypatch, release="b174e65"):
    """Sets the clock back to when it was written. Returns what the release itself answered, by path."""
    folder.mkdir()
    with tarfile.open(RELEASED / f"{release}-{store}.tar.xz") as archive:
        for member in archive:
            (folder / member.name).write_bytes(archive.extractfile(member).read())
    made, clock = json.loads((folder / "answers.json").read_text()), time.time
    elapsed = clock() - made["time"]
    monkeypatch.setattr(time, "time", lambda: clock() - elapsed)
    return made["answers"]
