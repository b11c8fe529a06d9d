"""`prefold policy`. Each command imports the policy code itself, so that other commands start without it."""

import json
from pathlib import Path
from typing import Annotated, Any

import typer

from prefold.errors import StartupError
from prefold_policies.prompt.conversation import Api

WIDEST_VALUE = 60

app = typer.Typer(help="Check and explain policy files.", no_args_is_help=True)


@app.command()
def check(
    files: Annotated[list[Path], typer.Argument(envvar="PREFOLD_POLICY", help="Policy files.")],
    keys: Annotated[bool, typer.Option(help="Require each `api_key_env` variable to be set.")] = True,
    strict: Annotated[bool, typer.Option("--strict", help="Fail on warnings too.")] = False,
) -> None:
    """Load each file as `serve` would. The exit status is 1 if any has an error."""
    from prefold.config.policy_loader import PolicyLoader
    from prefold.errors import PolicyError

    failed = False
    for file in files:
        loader = PolicyLoader(file, with_keys=keys)
        try:
            policy = loader.load()
        except PolicyError as error:
            typer.echo("\n".join(error.lines), err=True)
            failed = True
            continue
        for warning in loader.warnings:
            typer.echo(f"{warning} (warning)", err=True)
            failed |= strict
        counts = f"tenants: {len(policy.document.tenants)}, rules: {len(policy.document.rules)}"
        typer.echo(f"{file}: valid, version {policy.version} ({counts})")
    raise typer.Exit(int(failed))


@app.command()
def explain(
    file: Annotated[Path, typer.Argument(envvar="PREFOLD_POLICY", help="The policy file.")],
    tenant: Annotated[str, typer.Option(help="The caller's tenant.")] = "default",
    principal: Annotated[str | None, typer.Option(help="The request's Prefold-Principal.")] = None,
    model: Annotated[str, typer.Option(help="The model that the request names.")] = "",
    api: Annotated[Api, typer.Option(help="The API that it calls.")] = Api.CHAT,
    conversation: Annotated[
        str, typer.Option(help="Its conversation, for rules with a share: the client's id, or the name in its record.")
    ] = "",
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON, with long values in full.")] = False,
) -> None:
    """Show the effective policy for a request, and what set each value."""
    from prefold.apis.parsing.conversation_ids import bounded_id
    from prefold.config.policy_file import load_policy
    from prefold.request.access import rehearse
    from prefold_policies.policy.explain import explained, sides
    from prefold_policies.policy.problems import suggestion

    policy = load_policy(file)
    if tenant not in (tenants := policy.document.tenant_names):
        raise StartupError(f"{file} has no tenant `{tenant}`" + (suggestion(tenant, tenants) or "; give --tenant"))
    effective = policy.resolve(tenant, principal, model, api, name := bounded_id(conversation))
    trials = sides(effective, name)
    outcome = rehearse(policy, tenant, principal, model, api, name)
    rows = list(explained(policy, effective, model))
    if as_json:
        values = {row.field: {"value": row.value, "set_by": row.set_by} for row in rows}
        report = {"version": policy.version, "rules": effective.rules, "outcome": outcome, "values": values}
        typer.echo(json.dumps(report | {"shares": trials}, indent=2))
        return
    typer.echo(f"Policy version: {policy.version}\nRules matched:  {', '.join(effective.rules) or 'none'}")
    for rule, side in trials.items():
        typer.echo(f"Share of {rule}: {side or 'left out here; give --conversation'}")
    typer.echo(f"Outcome:        {outcome}\n")
    table = [("FIELD", "SET BY", "VALUE"), *((row.field, row.set_by, _brief(row.value)) for row in rows)]
    field_width, origin_width = (max(len(row[column]) for row in table) for column in (0, 1))
    for field, origin, value in table:
        typer.echo(f"{field:{field_width}}  {origin:{origin_width}}  {value}")


@app.command()
def schema(
    markdown: Annotated[bool, typer.Option("--markdown", help="Print the reference page instead.")] = False,
) -> None:
    """Print the policy file's JSON Schema, for editors."""
    from prefold_policies.policy.reference import reference_page
    from prefold_policies.policy.schema import json_schema

    typer.echo(reference_page() if markdown else json.dumps(json_schema(), indent=2) + "\n", nl=False)


def _brief(value: Any) -> str:
    text = json.dumps(value, ensure_ascii=False)
    return text if len(text) <= WIDEST_VALUE else text[: WIDEST_VALUE - 3] + "..."
