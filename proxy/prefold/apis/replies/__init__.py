"""Replies on their way back: usage, fitness for the response cache, and guards."""

from prefold.apis.replies.protocol import Replies
from prefold.apis.replies.watcher import ReplyWatcher

__all__ = ["Replies", "ReplyWatcher"]
