"""Replies on their way back: usage, fitness for the response cache, and guards."""

from prefold.replies.protocol import Replies
from prefold.replies.watcher import ReplyWatcher

__all__ = ["Replies", "ReplyWatcher"]
