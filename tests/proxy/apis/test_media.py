"""What images and files count for. Figures are in the model's tokens, from each vendor's own rule."""

import base64
import struct
import zlib

import pytest

from prefold_policies.prompt.conversation import Api
from tests.support import wire
from tests.support.shaping import Shaping

TEXT = wire.prose(3000)
PAGE = b"<</Type /Page /Parent 1 0 R>>\n"


def png(width, height):
    return b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR" + struct.pack(">II5B", width, height, 8, 2, 0, 0, 0) + bytes(40)


def jpeg(width, height):
    exif = b"\xff\xe1" + struct.pack(">H", 30_002) + bytes(30_000)
    return b"\xff\xd8" + exif + b"\xff\xc0" + struct.pack(">HBHHB", 17, 8, height, width, 3) + bytes(40)


def pages(count):
    return b"<</Type/Pages/Count %d>>\n" % count + PAGE * count


def compressed(objects):
    return b"<</Type/ObjStm/Filter/FlateDecode>>\r\nstream\r\n" + zlib.compress(objects) + b"\nendstream\n"


def attached(api, content, mime, **more):
    data, is_image = base64.b64encode(content).decode(), mime.startswith("image")
    url = f"data:{mime};base64,{data}"
    match api, is_image:
        case Api.CHAT, True:
            return {"type": "image_url", "image_url": {"url": url, **more}}
        case Api.CHAT, False:
            return {"type": "file", "file": {"filename": "a", "file_data": url}}
        case Api.RESPONSES, True:
            return {"type": "input_image", "image_url": url, **more}
        case Api.RESPONSES, False:
            return {"type": "input_file", "filename": "a", "file_data": data}
        case Api.CONVERSE, _:
            return {"image" if is_image else "document": {"source": {"bytes": data}}}
        case Api.MESSAGES, _:
            source = {"type": "base64", "media_type": mime, "data": data}
            return {"type": "image" if is_image else "document", "source": source}
    return {"inlineData": {"mimeType": mime, "data": base64.urlsafe_b64encode(content).decode().rstrip("=")}, **more}


def holding(api, block):
    return {"role": "user", "parts" if api is Api.GEMINI else "content": [block]}


def size_of(api, turn, **fields):
    shaping = Shaping()
    shaping.send(api, wire.request(api, [turn], **fields))
    return pytest.approx(shaping.shaped.layout.total, abs=12)  # a message's frame


@pytest.mark.parametrize(
    ("api", "model", "image", "more", "tokens"),
    [
        (Api.CHAT, "gpt-5.4", png(320, 321), {}, 110),
        (Api.CHAT, "gpt-5.4", jpeg(4000, 3000), {}, 2500),
        (Api.CHAT, "gpt-4o", jpeg(4000, 3000), {}, 1105),
        (Api.CHAT, "gpt-5.6", jpeg(4000, 3000), {"detail": "low"}, 256),
        (Api.RESPONSES, "gpt-5.6", jpeg(4000, 3000), {"detail": "high"}, 2500),
        (Api.RESPONSES, "gpt-5.6", jpeg(4000, 3000), {"detail": "auto"}, 11_750),
        (Api.RESPONSES, "gpt-5.6", png(4000, 3000)[:18], {}, 1100),
        (Api.MESSAGES, "claude-opus-5-6", png(1400, 840), {}, 1500),
        (Api.MESSAGES, "claude-opus-5-6", jpeg(4000, 3000), {}, 4784),
        (Api.MESSAGES, "claude-sonnet-4-6", jpeg(4000, 3000), {}, 1568),
        (Api.GEMINI, None, png(50, 50), {}, 1120),
        (Api.GEMINI, None, png(50, 50), {"media_resolution": {"level": "MEDIA_RESOLUTION_LOW"}}, 280),
    ],
    ids=lambda value: "image" if isinstance(value, bytes) else None,
)
def test_an_image_counts_by_its_size_its_detail_and_the_model(api, model, image, more, tokens):
    turn = holding(api, attached(api, image, "image/png", **more))
    assert size_of(api, turn, **{"model": model} if model else {}) == tokens


@pytest.mark.parametrize("mime", ["image/png", "image/jpeg", "image/x-png", "image/x-jpeg"])
def test_a_large_image_is_sized_by_its_beginning_wherever_that_ends(mime):
    assert size_of(Api.CHAT, holding(Api.CHAT, attached(Api.CHAT, jpeg(320, 320) + bytes(2**19), mime))) == 100


def test_a_screenshot_counts_as_an_image():
    shot = attached(Api.RESPONSES, png(1024, 768), "image/png") | {"type": "computer_screenshot"}
    assert size_of(Api.RESPONSES, {"type": "computer_call_output", "call_id": "c", "output": shot}) == 768


def test_a_linked_image_is_not_fetched(upstream):
    link = {"type": "input_image", "image_url": f"{upstream.url}/a.png"}
    assert size_of(Api.RESPONSES, holding(Api.RESPONSES, link)) == 1100
    assert not upstream.requests


@pytest.mark.parametrize("api", Api)
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_an_inline_text_file_counts_as_its_text(api, encoding):
    file = attached(api, TEXT.encode(encoding), "application/octet-stream")
    assert size_of(api, holding(api, file)).expected == size_of(api, wire.user(TEXT))


def test_a_text_file_cannot_pass_the_budget(start_proxy):
    body = wire.request(Api.CHAT, [holding(Api.CHAT, attached(Api.CHAT, TEXT.encode(), "text/plain"))])
    reply = start_proxy(budget=2500).post(wire.PATHS[Api.CHAT], body)
    assert reply.json()["error"]["code"] == "context_length_exceeded"


@pytest.mark.parametrize("api", Api)
@pytest.mark.parametrize(
    "objects",
    [pages(12), compressed(pages(12)), pages(12) + PAGE * 5, pages(12) + b"<</Type/Outlines/Count 90>>"],
    ids=["plain", "compressed", "edited", "with bookmarks"],
)
def test_a_pdf_counts_by_its_pages(api, objects):
    file = attached(api, b"%PDF-1.7\n" + objects, "application/pdf")
    assert size_of(api, holding(api, file)) == 12 * (560 if api is Api.GEMINI else 1500)


@pytest.mark.parametrize(
    "content",
    [
        b"PK\3\4\x14\0" + TEXT.encode(),
        b"",
        b"%PDF-1.7\n<</Type/ObjStm>>stream\nencrypted",
        b"%PDF-1.7\n" + compressed(bytes(9 * 2**20)) + compressed(pages(12)),
    ],
    ids=["binary", "empty", "encrypted", "inflates past the limit"],
)
def test_a_file_that_cannot_be_measured_gets_a_fixed_estimate(content):
    assert size_of(Api.CHAT, holding(Api.CHAT, attached(Api.CHAT, content, "application/pdf"))) == 2000


def test_what_one_model_counted_does_not_move_another_s_cut():
    photo = holding(Api.CHAT, attached(Api.CHAT, jpeg(4000, 3000), "image/jpeg"))
    turns = [wire.user("Go."), wire.assistant("Show me."), photo, *wire.agent_run(30)[1:]]
    warm = Shaping(14_000)
    for model in "gpt-5.4", "gpt-5.6", "gpt-5.4":
        body = wire.request(Api.CHAT, turns, model=model)
        assert warm.send(Api.CHAT, body) == Shaping(14_000).send(Api.CHAT, body)
        assert bool(warm.shaped.folds) == (model == "gpt-5.6")
