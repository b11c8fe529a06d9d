"""How Gemini refuses a request."""

from prefold.apis.common.refusals import NUMBER, Wording

REFUSALS = Wording(
    overflow=r"exceeds the maximum number of tokens allowed|model only supports up to",
    figures=(
        rf"input token count (?:is |\()(?P<prompt>{NUMBER})",
        rf"(?:tokens allowed|supports up to) \(?(?P<limit>{NUMBER})",
    ),
    too_many_bytes=r"payload size exceeds",
)
