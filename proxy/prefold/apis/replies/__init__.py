"""Reads replies on their way back, for their usage, the response cache and the guards."""

from prefold.apis.replies.protocol import Replies
from prefold.apis.replies.watcher import ReplyWatcher

__all__ = ["Replies", "ReplyWatcher"]
