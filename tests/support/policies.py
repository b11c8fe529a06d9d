"""Policies for tests, loaded from text as the proxy loads them."""

import hashlib
import textwrap

from prefold.config.policy_loader import PolicyLoader


def sha256(key):
    return hashlib.sha256(key.encode()).hexdigest()


def written(folder, text, name="policy.yaml"):
    path = folder / name
    path.write_bytes(text if isinstance(text, bytes) else textwrap.dedent(text).lstrip("\n").encode())
    return path


def loaded(folder, text, **flags):
    return PolicyLoader(written(folder, text), **flags).load()
