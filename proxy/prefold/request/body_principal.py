"""The end user that a body names, for a policy that takes the principal from there."""

from msgspec.structs import replace

from prefold.apis.common.format import Fields
from prefold.apis.common.parts import as_dict, as_text
from prefold.request.call import Call, resolve
from prefold_policies.prompt.tags import fit_id

USER_KEYS = ("user", "safety_identifier", "user_id")


def wants_body_principal(call: Call) -> bool:
    return call.effective.settings.principal_from_body and call.caller.principal is None


def with_body_principal(call: Call, fields: Fields) -> Call:
    """Makes the first user that the body names the principal, whose rules apply.

    Any other is a further permission subject.
    """
    named = (fields.value("user"), fields.value("safety_identifier"), as_dict(fields.value("metadata")).get("user_id"))
    users = dict.fromkeys(filter(None, (fit_id(str(each) if type(each) is int else as_text(each)) for each in named)))
    if not users:
        return call
    principal, *others = users
    permissions = (*call.caller.permissions, *((other, None) for other in others))
    caller = replace(call.caller, principal=principal, permissions=permissions)
    return resolve(call.policy, caller, call.route, call.api, call.body_model, call.other_models)
