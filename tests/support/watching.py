"""Runs replies through a watcher, under the design's example guard."""

import json
from importlib import import_module

from botocore.eventstream import EventStreamBuffer

from prefold.apis.replies import ReplyWatcher
from prefold_policies.policy.guards import Guards
from prefold_policies.policy.settings import Guard
from tests.support.replies import reply_body, reply_events

REFUND_LIMIT = {"tool": "issue_refund", "arguments": {"properties": {"amount": {"maximum": 500}}}}
TOO_MUCH = ("call_big", "issue_refund", '{"amount":98765,"note":"CANARY"}')
SMALL = ("call_small", "issue_refund", '{"amount":20}')
LOOKUP = ("call_lookup", "find_order", '{"order":"A-17"}')
NOTICE = "[prefold] The call to issue_refund was blocked"


def replies_of(api):
    return import_module(f"prefold.apis.{api}.reply").REPLIES


def watcher(api, *guards, hide_usage=False, enforce=True, judge=False):
    compiled = Guards(Guard(**guard) for guard in guards)
    return ReplyWatcher(replies_of(api), compiled, hide_usage=hide_usage, enforce=enforce, judge=judge)


def relay(watching, chunks):
    return b"".join(map(watching.feed, chunks)) + watching.finish()


def relay_reply(watching, api, stream, **reply):
    if stream:
        return relay(watching, reply_events(api, **reply))
    return watching.whole(json.dumps(reply_body(api, **reply)).encode())


def bytewise(events):
    return [bytes([byte]) for byte in b"".join(events)]


def bodies_in(wire):
    """A stream's events as JSON. Those of Converse are read by AWS's own parser, into the shape that boto3 gives."""
    if wire.startswith(b"\0"):
        (frames := EventStreamBuffer()).add_data(wire)
        return [{each.headers.get(":event-type", "exception"): json.loads(each.payload)} for each in frames]
    return [json.loads(line[5:]) for line in wire.splitlines() if line.startswith(b"data:") and b"[DONE]" not in line]


def parsed(*calls):
    return [(id, name, json.loads(arguments)) for id, name, arguments in calls]


def assert_no_trace(wire):
    """Of TOO_MUCH, whole or in its streamed pieces."""
    for trace in (b"call_big", b"8765", b"CANA", b"NARY", b"note"):
        assert trace not in wire
