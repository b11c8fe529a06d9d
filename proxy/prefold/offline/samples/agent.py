"""A coding agent that works through a billing service, and now and then goes back to a file that it read earlier."""

from dataclasses import dataclass
from random import Random

from prefold.offline.samples.transcript import Transcript, tool

REVISITS = 0.3  # This share of the edits go to a file that was read earlier.
PLANNED_FILES = 10  # A smaller job needs no plan.

SYSTEM = (
    "You are a coding agent in the repository of a billing service. Read code before you change it, make small edits, "
    "and run the tests that cover each one. Report what you changed and what is left."
)
TASK = "Amounts are rounded in too many places, so invoice totals drift. Make every module use round_money()."
TOOLS = [
    tool(
        "edit_file", "Replace text within one function.", path="string", function="string", old="string", new="string"
    ),
    tool("read_file", "Show a file, with line numbers.", path="string"),
    tool("run_tests", "Run one file of tests.", path="string"),
    tool("search", "Find a pattern in one package.", pattern="string", package="string"),
    tool("submit_plan", "Ask the user to approve a plan.", plan="string"),
]
PLAN = """Change one function at a time, and run its module's tests before the next.
Leave the rounding of exchange rates alone, since it follows the bank's rules.
When every module is done, delete the old helper and add a line to the changelog."""

_PACKAGES = ("accounts", "catalog", "exports", "invoicing", "payments", "reports", "tax")
_THINGS = (
    *("invoice", "credit", "refund", "coupon", "payout", "balance", "deposit", "charge", "quote", "rebate"),
    *("tariff", "voucher", "receipt", "penalty", "advance", "transfer", "fee", "levy", "bundle", "renewal"),
)
_ASPECTS = ("batch", "lines", "rules", "schedule", "summary", "totals", "history", "limits", "window", "queue")
_VERBS = ("apply", "build", "check", "collect", "convert", "load", "merge", "prorate", "settle", "split")
_RULES = (
    "Never alter the table {thing}_archive_v{number}; the auditors read it.",
    "Keep each {thing} export under {large} rows, or the bank rejects it.",
    "The tolerance for a {thing} must stay at 0.0{number} EUR.",
    "Don't rename {verb}_{thing}_legacy, because the mobile app still calls it.",
)


@dataclass(frozen=True, slots=True)
class _Module:
    package: str
    name: str
    functions: tuple[str, ...]

    @property
    def path(self) -> str:
        return f"billing/{self.package}/{self.name}.py"


def agent_run(seed: int, files: int = 30) -> Transcript:
    random, run = Random(seed), Transcript(SYSTEM, TOOLS)
    names = random.sample([f"{thing}_{aspect}" for thing in _THINGS for aspect in _ASPECTS], files)
    modules = [_module(random, name) for name in names]
    run.user(TASK)
    for number, module in enumerate(modules):
        _inspect(random, run, module)
        if number == 0 and files >= PLANNED_FILES:
            run.call("The others will be much the same.", "submit_plan", {"plan": PLAN}, "Approved.")
        revisit = number and random.random() < REVISITS
        _fix(random, run, random.choice(modules[:number]) if revisit else module)
        if number % 5 == 1:
            run.assistant(f"{module.path} is done. I will go on to the next module.")
            run.user(_rule(random))
    run.assistant(f"I went through {files} modules, and their tests pass.")
    return run


def _module(random: Random, name: str) -> _Module:
    verbs = random.sample(_VERBS, random.randint(4, 9))
    return _Module(random.choice(_PACKAGES), name, tuple(f"{verb}_{name}" for verb in verbs))


def _inspect(random: Random, run: Transcript, module: _Module) -> None:
    lines = ["from decimal import Decimal", "", "from billing.money import round_money"]
    for function in module.functions:
        lines += _function(random, function)
    numbered = list(enumerate(lines, 1))
    hits = "\n".join(f"{module.path}:{number}:{line}" for number, line in numbered if "round(" in line)
    run.call(f"Next I look in {module.package}.", "search", {"pattern": "round(", "package": module.package}, hits)
    listing = "\n".join(f"{number:4} {line}" for number, line in numbered)
    run.call("That file rounds by itself. I will read it.", "read_file", {"path": module.path}, listing)


def _function(random: Random, name: str) -> list[str]:
    thing, other = random.sample(_THINGS, 2)
    return [
        "",
        "",
        f"def {name}({thing}s, account):",
        f'    """The sum of each open {thing}, less any {other} that the account holds."""',
        "    total = Decimal(0)",
        f"    for {thing} in {thing}s:",
        f"        if {thing}.age_in_days > {random.randint(7, 120)}:",
        "            continue",
        f"        total += round({thing}.amount * {thing}.rate, 2)",
        f"    return max(total - account.{other}_amount, Decimal({random.randint(0, 50)}))",
    ]


def _fix(random: Random, run: Transcript, module: _Module) -> None:
    function, tests = random.choice(module.functions), {"path": f"tests/test_{module.name}.py"}
    edit = {"path": module.path, "function": function, "old": "round(", "new": "round_money("}
    run.call(f"{function} rounds each line before it adds them up.", "edit_file", edit, "1 replacement made.")
    if random.random() < 0.3:
        cents = random.randint(1000, 99_000)
        failure = f"FAILED test_{function} - AssertionError: {cents / 100:.2f} != {(cents + 1) / 100:.2f}"
        run.call(None, "run_tests", tests, _test_log(random, module, failure))
        edit = edit | {"old": ", 2)", "new": ")"}
        run.call("It fails because round_money takes no precision.", "edit_file", edit, "1 replacement made.")
    run.call(None, "run_tests", tests, _test_log(random, module, "All tests passed."))


def _test_log(random: Random, module: _Module, verdict: str) -> str:
    cases = [f"test_{function}[{case}]" for function in module.functions for case in ("empty", "mixed")]
    return "\n".join([*(f"{case} ran in {random.randint(1, 40)} ms" for case in cases), verdict])


def _rule(random: Random) -> str:
    return random.choice(_RULES).format(
        thing=random.choice(_THINGS),
        verb=random.choice(_VERBS),
        number=random.randint(2, 9),
        large=random.randrange(1000, 9000, 50),
    )
