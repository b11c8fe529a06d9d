"""What the shell's table says of a command."""

import pytest

from prefold_policies.compact.tools.commands import Effect, parsed

EFFECTS = {
    Effect.NONE: ["echo prefold-read m3", "cd api && sleep 5", "export A=1", "echo 'a > b' # rm x"],
    Effect.SHOWS: ["cat a.py", "sed -n '1,20p' a.py", "cd x && nl -ba a.py | sed -n 3,9p", "tail -5 a.log 2>/dev/null"],
    Effect.SEARCHES: [
        "ls -la",
        "rg -n 'rm -rf' src | head",
        "grep -i delete notes.txt",
        "find . -name '*.py' -exec grep -l x {} \\;",
        "git -C repo show HEAD",
        "wc -l $(git ls-files)",
        "terraform --version",
    ],
    Effect.REPORTS: ["git status --short", "git --no-pager log -3", "gh pr view 12", "kubectl -n web get pods"],
    Effect.CHECKS: [
        "pytest -q tests/test_a.py 2>&1 | tail -20",
        "CI=1 timeout 60 python3 -m pytest",
        "uv run --frozen mypy .",
        "npm run test:unit",
        "pnpm --filter web lint",
        ".venv/bin/ruff check .",
        "go vet ./... && go test ./... > out.log",
        "make -j4 test",
        "make",
    ],
    Effect.UNKNOWN: [
        "./send_invoices",
        "python migrate_latest.py",
        "find data -delete",
        "find . -name '*.tmp' -exec rm {} +",
        "fd -e log -x gzip",
        "awk '{print > \"out\"}' a.txt",
        "sort -o a.txt a.txt",
        "sed -n 'w copy.txt' a.txt",
        "gh api repos/a/b/issues -f title=x",
        "echo $(./charge_card)",
        "npm run deploy-test",
        "make test deploy",
        "ruff check --fix .",
        "docker build -t latest .",
        "curl -X POST localhost/check",
        "echo 'never closed",
    ],
    Effect.CHANGES: [
        "sed -Ei 's/a/b/' a.py",
        "sed -n -i.bak 3p a.py",
        "kubectl delete ns latest",
        "git commit -m 'Explain prefold-read'",
        "git commit -m \"$(cat <<'EOF'\nIt's \"done\nEOF\n)\" && git status",
        "git branch -D old",
        "ls | xargs rm",
        "ls > listing.txt",
        "cat > $tmp <<EOF\nx\nEOF",
        "for f in a b; do rm $f; done",
        "pytest && git push",
    ],
}


@pytest.mark.parametrize(("command", "effect"), [(each, effect) for effect in EFFECTS for each in EFFECTS[effect]])
def test_a_command_has_effects_unless_it_is_known_not_to(command, effect):
    assert parsed(command).effect is effect


@pytest.mark.parametrize(
    ("name", "commands"),
    [
        ("git push", ["git push", "git -C app -c http.x=1 push -f origin HEAD:main", "cd app && /usr/bin/git push"]),
        ("deploy", ["./deploy.sh", "bash scripts/deploy.sh --now", "npm run deploy", "sudo make deploy"]),
        ("pytest", ["pytest", "python -m pytest -x", "poetry run pytest tests"]),
    ],
)
def test_one_effort_has_one_name_however_it_is_worded(name, commands):
    assert {action.name for command in commands for action in parsed(command).actions} == {name}


@pytest.mark.parametrize(
    ("command", "written"),
    [
        ("cat > 'my notes.md' <<'EOF'\nrm x > y.txt\nEOF", ["my notes.md"]),
        ("echo a >> Makefile; echo b | tee -a b.txt", ["Makefile", "b.txt"]),
        ("sed -i 's/a.py/b.py/' c.py", ["c.py"]),
        ('echo a > "$tmp"; echo b > /dev/null; pytest > log.txt 2>&1', []),
    ],
)
def test_only_a_file_that_is_spelled_out_is_written(command, written):
    assert [command[start:end] for start, end in parsed(command).written] == written
