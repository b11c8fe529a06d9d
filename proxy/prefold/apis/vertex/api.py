"""Describes the Messages API as Vertex AI serves it."""

import re

from prefold.apis.common.description import NAME, Cloud, Vendor, WireApi
from prefold.apis.common.routes import Purpose
from prefold.apis.messages.api import MESSAGES

_CLAUDE = "/publishers/anthropic/models"
_LOCATION = re.compile(r"/locations/([a-z0-9-]+)/")


def _url_for(path: str) -> str:
    location = found[1] if (found := _LOCATION.search(path)) else "global"
    if location == "global":
        return "https://aiplatform.googleapis.com/v1"
    if location in ("us", "eu"):
        return f"https://aiplatform.{location}.rep.googleapis.com/v1"
    return f"https://{location}-aiplatform.googleapis.com/v1"


VERTEX = WireApi(
    Vendor("Vertex AI", "", key_header="authorization", url_variables=()),
    MESSAGES.format,
    MESSAGES.replies,
    routes={
        rf"{_CLAUDE}/count-tokens:rawPredict": Purpose.COUNT,
        rf"{_CLAUDE}/[^/]+:(?:stream)?rawPredict": Purpose.GENERATE,
    },
    plain_routes=rf"{_CLAUDE}/{NAME}:(?:rawPredict|streamRawPredict)",
    usual_model=MESSAGES.usual_model,
    unshaped={r":(?:stream)?rawPredict": "Only Claude is shaped on this route."},
    cloud=Cloud(
        "google",
        routes=r":(?:stream)?rawPredict",
        model_in_url=r"/(?:models|endpoints)/(?!count-tokens:)([^/]+):\w+$",  # a count names its model in the body
        addresses=r"aiplatform\.(?:[\w-]+\.)*googleapis\.com|/projects/[^/]+/locations/|/publishers/google/",
        url_for=_url_for,
    ),
)
