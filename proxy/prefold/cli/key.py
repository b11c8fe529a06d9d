"""`prefold key`."""

import typer

app = typer.Typer(help="Make keys for tenants.", no_args_is_help=True)


@app.callback()
def _group() -> None:
    """Keeps `new` a subcommand, though it is the only one."""


@app.command()
def new() -> None:
    """Print a new key, for the tenant, and its hash, for the policy file. Neither is stored."""
    from prefold.request.identity import hash_of, new_key

    key = new_key()
    typer.echo(f"key: {key}\nkey_sha256: {hash_of(key)}")
