import os
import resource

import pytest

from prefold.logs import stream as log_stream
from prefold.logs.stream import LogStream
from tests.support.pipes import full_pipe


def test_lines_past_the_limit_are_dropped_and_counted_while_nobody_reads(monkeypatch):
    monkeypatch.setattr(log_stream, "MAX_WAITING_BYTES", 100)
    monkeypatch.setattr(log_stream, "DRAIN_SECONDS", 0.01)
    with full_pipe() as file:
        stream = LogStream(file)
        for _ in range(50):
            stream.write("123456789\n")
        stream.drain()
        assert [stream.take_lost(), stream.take_lost()] == [40, 0]


@pytest.mark.parametrize("blocking", [True, False])
def test_a_reader_that_comes_late_gets_every_line_in_order(blocking):
    text = "".join(f"{number} 退款 {'x' * (number % 7) ** 5}\n" for number in range(200))
    reading, writing = os.pipe()
    os.set_blocking(writing, blocking)
    with os.fdopen(reading, encoding="utf-8") as reader, os.fdopen(writing, "w") as file:
        stream = LogStream(file)
        stream.write(text)
        assert reader.read(len(text)) == text
        stream.drain()
    assert stream.take_lost() == 0


def test_after_a_full_disk_the_next_line_stands_alone(tmp_path):
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    with (tmp_path / "log").open("w") as file:
        stream = LogStream(file)
        resource.setrlimit(resource.RLIMIT_FSIZE, (6, limits[1]))
        try:
            stream.write("one\ntwo\n")
            stream.write("three\n")
            stream.drain()
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        stream.write("four \udc80\n")
        stream.drain()
    assert ((tmp_path / "log").read_text(), stream.take_lost()) == ("one\ntw\nfour \\udc80\n", 2)
