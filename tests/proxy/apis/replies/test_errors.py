import pytest

from prefold.errors import Refusal
from prefold_policies.prompt.conversation import Api
from tests.support.replies import reply_events
from tests.support.turns import SDK_ERRORS, read
from tests.support.watching import replies_of


@pytest.mark.parametrize("api", Api)
@pytest.mark.parametrize("status", [400, 403, 413, 502])
def test_the_sdk_raises_on_our_error_reply(api, status):
    with pytest.raises(SDK_ERRORS, match="No way") as raised:
        read(api, replies_of(api).error_body(Refusal(status, "our_code", "No way.")), stream=False, status=status)
    error = raised.value
    if api == Api.GEMINI:
        assert (error.code, error.details["error"]["details"][0]["reason"]) == (status, "our_code")
    elif api == Api.MESSAGES:
        assert error.body["error"]["details"] == {"error_code": "our_code"}
    elif api == Api.CONVERSE:
        assert error.response["Error"]["Code"] == {403: "AccessDeniedException", 502: "InternalServerException"}.get(
            status, "ValidationException"
        )
    else:
        assert error.code == "our_code"


@pytest.mark.parametrize("api", Api)
@pytest.mark.parametrize("events_before", [0, 1, 5])
def test_the_sdk_raises_on_our_error_event(api, events_before):
    begun = b"".join(reply_events(api, text="a b c d e f g")[:events_before])
    with pytest.raises(SDK_ERRORS, match="Cut"):
        read(api, begun + replies_of(api).error_event(Refusal(502, "our_code", "Cut\n\noff.")), stream=True)
