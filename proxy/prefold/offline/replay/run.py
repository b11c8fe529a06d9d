"""Runs a replay from end to end: reads the files, chooses a sweep's budgets, and plays."""

import sqlite3
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, suppress

from rich.progress import Progress

from prefold.apis.common.rawjson import Unreadable
from prefold.errors import Refusal, StartupError
from prefold.offline.replay.logs.files import LogFile, Logs
from prefold.offline.replay.logs.spool import Spool
from prefold.offline.replay.play.parsing import LogParser
from prefold.offline.replay.play.player import Player
from prefold.offline.replay.recording import Recording, Remark
from prefold.offline.replay.report.results import BadRecord, Results
from prefold.offline.replay.report.sweep import Advice, Sizes, advise
from prefold.offline.replay.report.table import printable
from prefold_policies.policy.policy import Policy

MAX_SHOWN_PROBLEMS = 100


class Replay:
    def __init__(self, parser: LogParser, progress: Progress) -> None:
        self.results = Results()
        self._parser, self._progress = parser, progress

    def run(self, files: Sequence[LogFile], policy_at: Callable[[int], Policy] | None = None) -> Advice | None:
        """For a sweep, `policy_at` gives the policy with a given budget."""
        try:
            with closing(Spool()) as spool:
                self._read(files, spool)
                sweep = {budget: policy_at(budget) for budget in self._budgets(spool)} if policy_at else {}
                self._play(spool, sweep)
        except sqlite3.OperationalError as error:
            raise StartupError(f"cannot write a temporary copy of the logs: {error}. TMPDIR names its folder") from None
        return advise(self.results, list(sweep)) if sweep else None

    def _read(self, files: Sequence[LogFile], spool: Spool) -> None:
        task, done = self._progress.add_task("Reading", total=sum(file.size for file in files) or None), 0

        logs = Logs(files)

        def show(position: int) -> None:
            self._progress.update(task, completed=done + position)

        for file in files:
            name, found = str(file.path), None
            for found in logs.read(file, show):
                if isinstance(found, Recording):
                    spool.add(name, found)
                elif isinstance(found, Remark):
                    self.results.remarks[found.text] += 1
                else:
                    self._skip(BadRecord(name, found.line, found.reason))
            if found is None:
                self.results.ignored_files.append(name)
            done += file.size
        self._progress.remove_task(task)

    def _budgets(self, spool: Spool) -> list[int]:
        sizes, parser = Sizes(), self._parser
        for _, recording in self._shown(spool, "Choosing budgets"):
            with suppress(Unreadable, Refusal):  # It is reported when it is played.
                log = parser.parse(recording)
                sizes.add(log, parser.token_factor(log.whole.model, recording.api))
        return sizes.budgets()

    def _play(self, spool: Spool, sweep: dict[int, Policy]) -> None:
        def show() -> None:  # The bar alone would not move during one long session.
            self._progress.update(
                self._progress.task_ids[0], description=f"Replaying {self.results.requests:,} requests"
            )

        player = Player(self._parser, self.results, sweep, show)
        for file, recording in self._shown(spool, "Replaying"):
            try:
                player.play(recording)
            except (Unreadable, Refusal) as error:
                self._skip(BadRecord(file, recording.line, str(error)))

    def _shown(self, spool: Spool, title: str) -> Iterator[tuple[str, Recording]]:
        task = self._progress.add_task(title, total=spool.size)
        for file, recording in spool:
            yield file, recording
            self._progress.advance(task, len(recording.body))
        self._progress.remove_task(task)

    def _skip(self, problem: BadRecord) -> None:
        self.results.skip(problem)
        if self.results.skipped <= MAX_SHOWN_PROBLEMS:
            self._progress.console.print(f"{printable(problem.file)}, line {problem.line}: {problem.reason}")
