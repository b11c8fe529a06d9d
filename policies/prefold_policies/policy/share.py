"""Which conversations a rule with a `share` applies to. A change here moves running conversations between sides."""

from prefold_policies.prompt.conversation import History, digest_of

MAX_OPENING_MESSAGES = 16
_DRAWS = 2**48


def is_in_share(rule: str, share: float, conversation: str | None) -> bool:
    """A conversation draws one number for each rule, so a larger share keeps all that a smaller one had."""
    if conversation is None:
        return share == 1
    draw = digest_of(f"{rule}\n{conversation}".encode(errors="surrogatepass"))[:6]
    return int.from_bytes(draw) < share * _DRAWS


def name_by_opening(history: History, *caller: str | None) -> str | None:
    """For a conversation with no id: its first run of user messages. System text may change, so it plays no part."""
    turns = history.user_turns[:MAX_OPENING_MESSAGES]
    if not turns:
        return None
    end = turns[0]
    for position in turns:
        end += position == end
    return "opening-" + digest_of(history.chain[end] + ascii(caller).encode())[:8].hex()
