import json

import pytest

from prefold.apis.documents.mentions import OVERLAP, Windows, mentions_in
from prefold_policies.prompt.item import DocumentRef


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
@pytest.mark.parametrize("after", [0, OVERLAP], ids=["at the end of a piece", "where the overlap begins"])
def test_a_tag_is_read_whole_wherever_a_body_is_cut(encoding, after):
    tag = json.dumps('<prefold-document id="薪资\\roll">')[1:-1].replace("\\u85aa", "薪")
    before = '{"input": "' + "x" * OVERLAP
    body = (before + tag + "x" * (OVERLAP + 99) + '"}').encode(encoding)
    first, last = (len(text.encode(encoding)) for text in (before + "x" * after, before + tag + "x" * after))
    for cut in range(first - 20, last + 20):
        windows = Windows()
        found = [mentions_in(windows.next(*piece)) for piece in ((body[:cut], False), (body[cut:], True))]
        assert found[0].documents | found[1].documents == {DocumentRef("薪资\\roll")}
        assert not any(mentions.doubtful for mentions in found)
