"""Notices when the version store has lost what it once held."""

import secrets

import structlog

log = structlog.get_logger()


def new_generation() -> str:
    return secrets.token_hex(12)


class EpochWatch:
    """The store's epoch and its count of writes, as this process last saw them.

    A wiped store has another epoch. One that went back to an older copy has counted too few writes: whoever sees
    that gives it a new epoch, which ends every cache entry and tells the other replicas.
    """

    def __init__(self) -> None:
        self.epoch = ""
        self.writes = 0
        self.resets = 0

    def saw(self, expected: str, epoch: str, writes: int) -> None:
        """`expected` is `self.epoch` as it was when the call began, since answers may overtake each other."""
        if epoch == self.epoch:
            self.writes = max(self.writes, writes)
        elif expected == self.epoch:
            self.epoch, self.writes = epoch, writes
            if expected:
                self.resets += 1
                log.error("store_reset", advice="revocations may be lost: restore them with `prefold invalidate load`")
