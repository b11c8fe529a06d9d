import json

import pytest

from prefold_policies.compact.readback.asks import ask_in
from prefold_policies.compact.readback.wanted import spans_in
from prefold_policies.prompt.item import Kind, Part


def wanted(tool, arguments):
    ask = ask_in(Part(Kind.CALL, arguments if isinstance(arguments, str) else json.dumps(arguments), tool=tool))
    return ask and list(ask.wanted)


@pytest.mark.parametrize(
    ("command", "asked"),
    [
        ("echo prefold-read m37-m39", ["m37-m39"]),
        ("  echo   prefold-read 'retry limit; it`s $low'\n", ["retry limit; it`s $low"]),
        ('echo "prefold-read m3"', ["m3"]),
        ("echo prefold-read m3 m5 2>&1  # the plan", ["m3 m5"]),
        ("echo prefold-read", [""]),
        ("cd src && ls | wc -l; echo prefold-read m1\r\necho prefold-read 'a b'", ["m1", "a b"]),
        ("cat > notes <<'END'\nit's\nEND\necho prefold-read m2", ["m2"]),
        ("bash -lc 'echo prefold-read m4'", ["m4"]),
        (["/bin/zsh", "-lc", "echo prefold-read 'a b'"], ["a b"]),
        (["echo", "prefold-read", "m4"], ["m4"]),
    ],
)
def test_a_whole_command_asks(command, asked):
    assert wanted("Bash", {"command": command}) == wanted("exec_command", {"cmd": command}) == asked


@pytest.mark.parametrize(
    "command",
    [
        "grep -r 'echo prefold-read m1' .",
        "grep prefold-read README.md",
        "echo prefold-read m1 > script.sh",
        "echo prefold-read m1 | tee log",
        "echo 'echo prefold-read m1' >> script.sh",
        "cat > script.sh <<EOF\necho prefold-read m1\nEOF",
        "cat <<-A <<'B'\n\tA\necho prefold-read m1\nB",
        'git commit -m "Say\necho prefold-read m1\nto read"',
        "# ; echo prefold-read m1",
        "x=$(true; echo prefold-read m1)",
        "echo prefold-reader m1",
        "echo run prefold-read m1",
        "echo 'unclosed; echo prefold-read m1",
        "echo prefold-read m1 \\",
    ],
)
def test_text_that_only_looks_like_the_command_does_not(command):
    assert wanted("Bash", {"command": command}) is None


def test_neither_a_file_nor_a_result_nor_a_message_asks():
    text = "echo prefold-read m1"
    assert wanted("Write", {"path": "a.sh", "content": text}) is None
    assert wanted("editor", {"command": "create", "file_text": text}) is None
    assert wanted("apply_patch", f"*** Begin Patch\n*** Update File: a.sh\n@@\n {text}\n+true\n*** End Patch") is None
    assert not any(ask_in(Part(kind, text, tool="prefold_read")) for kind in Kind if kind is not Kind.CALL)


@pytest.mark.parametrize(
    ("program", "asked"),
    [
        ('text(await tools.exec_command({cmd: "echo prefold-read m3", login: false}))', ["m3"]),
        ("""const r = await tools.exec_command({"cmd": 'echo prefold-read \\'a b\\''});""", ["a b"]),
        ("await tools.exec_command({cmd: `ls\\necho prefold-read m3`})", ["m3"]),
        ('text(await tools.mcp__notes__prefold_read({what: "m3"}))', ["m3"]),
        ("""await tools.apply_patch('+run({cmd: "echo prefold-read m3"})')""", None),
        ('// {cmd: "echo prefold-read m3"}\nawait tools.exec_command({cmd: "ls"})', None),
        ('await tools.exec_command({cmd: "rg prefold-read"})', None),
    ],
)
def test_a_program_asks_through_the_commands_that_it_runs(program, asked):
    assert wanted("exec", program) == asked


@pytest.mark.parametrize(
    "name", ["prefold_read", "mcp__context__prefold_read", "context.prefold_read", "a_prefold_read"]
)
def test_the_tool_may_have_a_prefix(name):
    assert wanted(name, {"what": "m1"}) == ["m1"]
    assert wanted(f"{name}er", {"what": "m1"}) is None


@pytest.mark.parametrize(("arguments", "asked"), [({}, ""), ({"what": 7}, ""), ({"what": ["m1", "m2"]}, "m1 m2")])
def test_odd_arguments_still_ask(arguments, asked):
    assert wanted("prefold_read", arguments) == [asked]


@pytest.mark.parametrize(
    ("what", "spans"),
    [
        *((spelling, "m7-m9") for spelling in ("m7-m9", "M7 - M9", "m7-9", "m7–m9", "m7..m9", "m7 to m9", "m9-m7")),
        ("m3, m7 and `m9`.", "m3 m7 m9"),
        ("m7:1200-m9 m7:1200-m9", "m7:1200-m9"),
        *((words, "") for words in ("the m1 chip", "m1x", "ham2", "1200")),
    ],
)
def test_ids_are_told_from_words(what, spans):
    assert " ".join(map(str, spans_in(what))) == spans
