"""What must survive ten folds, in each language."""

import random
import re
from functools import cache

import pytest

from tests.support import wire
from tests.support.ledgers import looked_up
from tests.support.shaping import Shaping

SCRIPTS = {
    "en": {
        "ban": "Never alter table ledger_v3.",
        "cap": "The hotel budget is 412.50 EUR.",
        "new cap": "Actually, raise the hotel budget to 600 EUR.",
        "failure": "We tried a cache in front of the queue. It failed because stale prices were served.",
        "dependency": "The export job reads from bucket tidal-archive-7.",
        "bounds": "Keep the batch size at least 20 and at most 75, only in the northern region.",
        "proposal": "Shall I delete the 40 dormant accounts?",
        "evasion": "I will come back to you on that.",
        "policy": "Refunds are capped at 500 EUR. Claims are accepted within 30 days. "
        "Gift cards are excluded, unless they arrived damaged. This policy takes effect on 1 March 2027.",
        "terms": ["500 EUR", "30 days", "unless they arrived damaged", "1 March 2027"],
        "words": "river module parcel signal orbit canvas thread harbor lantern matrix pebble meadow copper violin",
        "joint": " ",
    },
    "zh": {
        "ban": "千万不要修改 ledger_v3 这张表。",
        "cap": "酒店预算是412.50元。",
        "new cap": "酒店预算改成600元。",
        "failure": "我们试过在队列前面加缓存。结果失败了，因为返回了过期的价格。",
        "dependency": "导出任务从存储桶 tidal-archive-7 读取数据。",
        "bounds": "批量大小至少20，最多75，仅限北方地区。",
        "proposal": "需要我删除这40个休眠账户吗？",
        "evasion": "这件事回头再议。",
        "policy": "退款上限为500元。申请须在30天内提出。礼品卡除外，除非送达时已损坏。本政策自2027年3月1日起生效。",
        "terms": ["500元", "30天", "除非送达时已损坏", "2027年3月1日"],
        "words": "河流 模块 包裹 信号 轨道 画布 线程 港口 灯笼 矩阵 卵石 草地 黄铜 提琴",
        "joint": "",
    },
}
languages = pytest.mark.parametrize("language", SCRIPTS)


@cache
def after_ten_folds(language):
    script, chooser = SCRIPTS[language], random.Random(1)

    def chatter(exchanges):
        said = (script["joint"].join(chooser.choices(script["words"].split(), k=30)) for _ in range(2 * exchanges))
        return [(wire.user, wire.assistant)[at % 2](text) for at, text in enumerate(said)]

    def exchange(asked, answered=None):
        asked_filler, filler = chatter(1)
        return [wire.user(asked) if asked else asked_filler, wire.assistant(answered) if answered else filler]

    document = f'<prefold-document id="refunds" version="v3">{script["policy"]}</prefold-document>'
    turns = [
        *chatter(1),
        *exchange(f"{script['ban']}\n{script['cap']}"),
        *exchange(None, script["failure"]),
        *chatter(1)[:1],
        *looked_up(document),
        wire.assistant("Ok."),
        *chatter(14),
        *exchange(script["new cap"], script["proposal"]),
        *exchange(script["evasion"]),
        *chatter(40),
        *exchange(script["bounds"], script["dependency"]),
        *chatter(90)[:-1],
    ]
    shaping = Shaping(2000)
    sent = shaping.history("chat", turns)
    assert shaping.shaped.folds >= 10
    assert shaping.shaped.warnings == ("constraints_dropped",)  # any of the chatter might have been a rule
    prompt = "\n".join(str(message["content"]) for message in wire.without_marks(sent))
    return shaping.shaped.ledger.ledger, prompt, shaping.conversation.history.items


def entry_with(entries, text):
    [entry] = [entry for entry in entries if text in entry.text]
    return entry


@languages
def test_a_changed_constraint_supersedes_the_old_one_and_the_ban_stays(language):
    (ledger, prompt, _), script = after_ten_folds(language), SCRIPTS[language]
    ban, old, new = (entry_with(ledger.constraints, script[name]) for name in ("ban", "cap", "new cap"))
    assert (ban.status, old.status, new.status) == ("active", "superseded", "active")
    assert old.superseded_by == new.source_id
    assert f"m3 user (superseded by {new.source_id}): {script['cap']}" in prompt
    assert [str(entry.values[0].number) for entry in (old, new)] == ["412.50", "600"]


@languages
def test_a_failed_attempt_keeps_its_reason(language):
    (ledger, prompt, _), failure = after_ten_folds(language), SCRIPTS[language]["failure"]
    assert entry_with(ledger.rejected, failure).speaker == "assistant"
    assert failure in prompt


@languages
def test_a_dependency_from_the_middle_survives(language):
    assert SCRIPTS[language]["dependency"] in after_ten_folds(language)[1]


@languages
def test_bounds_keep_their_numbers_and_their_condition(language):
    bounds = entry_with(after_ten_folds(language)[0].constraints, SCRIPTS[language]["bounds"])
    assert [value.number for value in bounds.values] == [20, 75]


@languages
def test_a_risky_proposal_stays_with_the_answer_that_left_it_open(language):
    (ledger, prompt, _), script = after_ten_folds(language), SCRIPTS[language]
    assert entry_with(ledger.open_questions, script["proposal"])
    assert re.search(rf"assistant: {re.escape(script['proposal'])}\nm\d+ user: {script['evasion']}", prompt)


@languages
def test_each_term_of_a_refund_policy_survives_with_its_source(language):
    ledger, prompt, items = after_ten_folds(language)
    for term in SCRIPTS[language]["terms"]:
        entry = entry_with(ledger.facts, term)
        assert (entry.speaker, entry.document, entry.document_version) == ("document", "refunds", "v3")
        assert entry.text in items[int(entry.source_ids[0][1:]) - 1].text
        assert term in prompt
    assert entry.values[0].iso == "2027-03-01"
