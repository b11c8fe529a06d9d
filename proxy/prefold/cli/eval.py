"""`prefold eval`."""

import os
import sys
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated
from urllib.parse import urlsplit

import typer

from prefold.errors import StartupError
from prefold.offline.evaluation.strategy import Strategy

if TYPE_CHECKING:
    from prefold.extraction.endpoint import Endpoint
    from prefold.offline.evaluation.cases import Case
    from prefold.offline.evaluation.run import Setup
    from prefold_policies.policy.effective import EffectivePolicy

USUAL_BUDGET = 2000


class SuiteLanguage(StrEnum):
    EN = "en"
    ZH = "zh"


def evaluate(
    file: Annotated[Path | None, typer.Argument(help="Your own cases, as JSONL. If unset, the built-in suite.")] = None,
    policy: Annotated[Path | None, typer.Option(help="A policy in YAML.", metavar="FILE")] = None,
    tenant: Annotated[str, typer.Option(help="The tenant whose rules apply.")] = "default",
    budget: Annotated[
        int | None, typer.Option(help=f"For every strategy. If unset, the policy's, or {USUAL_BUDGET}.", min=1)
    ] = None,
    strategy: Annotated[list[Strategy] | None, typer.Option(help="Repeat it. If unset, all that can run.")] = None,
    reader: Annotated[
        str | None, typer.Option(help="An OpenAI-compatible server. Its key: PREFOLD_READER_KEY.", metavar="URL")
    ] = None,
    reader_model: Annotated[str | None, typer.Option(help="The model that answers the questions.")] = None,
    extractor: Annotated[
        str | None, typer.Option(help="An OpenAI-compatible server. Its key: PREFOLD_EXTRACTOR_KEY.", metavar="URL")
    ] = None,
    extractor_model: Annotated[str | None, typer.Option(help="The model that extracts, and writes summaries.")] = None,
    timeout: Annotated[float, typer.Option(help="For one call to a model.", min=0.01, metavar="SECONDS")] = 120,
    parallel: Annotated[int, typer.Option(help="Cases that run at once.", min=1, max=64)] = 1,
    count: Annotated[int, typer.Option(help="The suite's cases in each language.", min=1, max=1000)] = 30,
    history: Annotated[int, typer.Option(help="Their size.", min=1, max=200_000, metavar="TOKENS")] = 8000,
    language: Annotated[SuiteLanguage | None, typer.Option(help="Only this language of the suite.")] = None,
    seed: Annotated[int, typer.Option(help="Another seed makes another suite.")] = 0,
    print_cases: Annotated[bool, typer.Option("--print-cases", help="Print the cases as JSONL, and stop.")] = False,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON, with every failure.")] = False,
) -> None:
    """Compare ways to shorten a history, at one budget, by what they retain and what a reader then answers."""
    import msgspec

    from prefold.offline.evaluation.cases import read_cases
    from prefold.offline.evaluation.run import Setup
    from prefold.offline.evaluation.suite import generate

    given = {"reader": (reader, reader_model), "extractor": (extractor, extractor_model)}
    models = {role: _model(role, url, name) for role, (url, name) in given.items() if url or name}
    setup = Setup(
        _policy(policy, budget, tenant, reader_model), _runnable(strategy, set(models)), models, timeout, parallel
    )
    languages = [language] if language else list(SuiteLanguage)
    cases = read_cases(file) if file else [case for each in languages for case in generate(each, count, history, seed)]
    if print_cases:
        sys.stdout.buffer.write(msgspec.json.Encoder().encode_lines(cases))
    else:
        _report(cases, setup, as_json)


def _report(cases: "list[Case]", setup: "Setup", as_json: bool) -> None:
    import asyncio

    import msgspec
    from rich.console import Console
    from rich.progress import Progress

    from prefold.offline.evaluation.run import run
    from prefold.offline.evaluation.table import show

    with Progress(console=Console(stderr=True), transient=True, disable=not sys.stderr.isatty()) as progress:
        task = progress.add_task("Evaluating", total=len(cases))
        report = asyncio.run(run(cases, setup, lambda: progress.advance(task)))
    if as_json:
        sys.stdout.buffer.write(msgspec.json.format(msgspec.json.encode(report.as_json())) + b"\n")
    else:
        show(report, Console(markup=False, emoji=False, highlight=False, width=None if sys.stdout.isatty() else 200))


def _policy(path: Path | None, budget: int | None, tenant: str, model: str | None) -> "EffectivePolicy":
    """Enforced, whatever the file says, and with `budget` above any rule's."""
    from dataclasses import replace

    from prefold.config.policy_file import load_policy
    from prefold_policies.policy.settings import BudgetSettings, Mode, Settings
    from prefold_policies.prompt.conversation import Api

    policy = load_policy(path)
    if tenant not in (tenants := policy.document.tenant_names):
        raise StartupError(f"--tenant must be one of the policy's: {', '.join(sorted(tenants))}")
    effective = policy.resolve(tenant, None, model or "", Api.CHAT)
    tokens = budget or effective.settings.budget.max_input_tokens or USUAL_BUDGET
    forced = Settings(mode=Mode.ENFORCE, budget=BudgetSettings(max_input_tokens=tokens))
    return replace(effective, settings=effective.settings.overlaid(forced), preamble="")


def _model(role: str, url: str | None, name: str | None) -> "tuple[str, Endpoint]":
    from prefold.extraction.endpoint import endpoint_at

    if not (url and name):
        raise StartupError(f"--{role} and --{role}-model go together")
    try:
        if urlsplit(url).scheme in ("http", "https") and urlsplit(url).hostname:
            return name, endpoint_at(url, os.environ.get(f"PREFOLD_{role.upper()}_KEY", "").strip())
    except ValueError:
        pass
    raise StartupError(f"--{role} must be a URL such as http://127.0.0.1:8080")


def _runnable(asked: list[Strategy] | None, roles: set[str]) -> list[Strategy]:
    lacking = {} if "extractor" in roles else {Strategy.LEDGER_MODEL: "--extractor"}
    lacking |= {} if roles else {Strategy.SUMMARY: "--extractor or --reader"}
    for strategy in lacking.keys() & set(asked or ()):
        raise StartupError(f"--strategy {strategy} needs {lacking[strategy]}")
    return [strategy for strategy in Strategy if strategy in (asked or Strategy) and strategy not in lacking]
