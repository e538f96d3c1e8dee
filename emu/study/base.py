"""What all studies do alike: run what is not yet saved, and hold and write the rows."""

import abc
import collections
import contextlib
import json
import os
from collections.abc import Callable, Generator, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, ClassVar, Generic, TypeVar

import attrs

from emu.base.display import DrawsItself
from emu.base.errors import LimitError
from emu.base.events import Progress
from emu.base.files import Chunks, PathLike, output_path, write_file, write_files
from emu.base.inputs import announce_outputs, guarded, inputs_so_far
from emu.base.randomness import Stream
from emu.base.text import counted
from emu.base.version import VERSION
from emu.fabric.model import Fabric
from emu.formats.fabrics import ibnetdiscover
from emu.launch.launcher import NotStartedError
from emu.study.inputs import StudiedEngine, StudyInputs, digest_of
from emu.study.ledger import FILE_NAME, SCHEMA, Ledger, R, open_ledger
from emu.study.rows import csv_lines, failure_text
from emu.study.workers.pool import check_placement, run_all

S = TypeVar("S", bound="Study[Any]")

MAX_RUNS = 1_000_000
FABRIC_FILE = "studied-fabric.net"
SUMMARY_FILE = "study.json"
TABLE_FILE = "runs.csv"
_MOST_WARNINGS = 8
_ROWS_REPEATED = 12
"""Of another release's, before its study is resumed."""


@attrs.frozen(kw_only=True)
class Notes:
    """What it takes to show a stored study, besides its parameters and rows. None of it decides a row."""

    source: str
    cabling: str
    """The `cabling_digest` of the fabric that is saved beside the rows."""
    flags: dict[str, Any]
    engines: tuple[str, ...]
    """As a command line gives them."""
    warnings: tuple[str, ...]
    planned_runs: int | None
    own: dict[str, Any]
    """Those of one kind of study."""
    last_words: tuple[str, ...] = ()
    caveat: str | None = None


@attrs.frozen(kw_only=True, eq=False, repr=False)
class Study(DrawsItself, abc.ABC, Generic[R]):
    KIND: ClassVar[str]

    subject: StudyInputs
    parameters: dict[str, Any]
    rows: Sequence[R]
    """One for each run, in an order that does not depend on where or when they ran."""
    resumed: int
    """How many of them had been saved before."""
    planned_runs: int | None = attrs.Factory(lambda study: len(study.rows), takes_self=True)
    """More than there are rows if a stored study is unfinished. None if its folder does not tell."""
    read_from: frozenset[str] = attrs.Factory(inputs_so_far)
    """The study's input files and folders. Neither `write` nor a report will overwrite them."""

    @property
    def finished(self) -> bool:
        return self.planned_runs is not None and len(self.rows) >= self.planned_runs

    @property
    def has_fabric(self) -> bool:
        """False for a stored study whose fabric is not to be found. Its `subject.fabric` is then empty."""
        return bool(self.subject.fabric.nodes)

    @property
    def sound(self) -> bool:
        return all(row.sound for row in self.rows)

    @property
    def warnings(self) -> list[str]:
        """The fabric's, and the commonest of the runs'."""
        known = self.subject.warnings
        seen = collections.Counter(text for row in self.rows for text in dict.fromkeys(row.warnings))
        common = seen.most_common(_MOST_WARNINGS)
        texts = [text if runs == len(self.rows) else f"in {counted(runs, 'run')}: {text}" for text, runs in common]
        more = [f"and {len(seen) - len(common):,} rarer warnings"] * (len(seen) > len(common))
        return known + texts + more

    @abc.abstractmethod
    def replay(self, row: R) -> str:
        """The command that repeats one run."""

    @abc.abstractmethod
    def summary(self) -> dict[str, Any]:
        """The keys of the JSON that are this kind's own."""

    def records(self) -> list[dict[str, Any]]:
        """The rows as the CSV has them, ready for a data frame."""
        return [row.to_json() for row in self.rows]

    def to_json(self) -> dict[str, Any]:
        return {
            "schema": SCHEMA,
            "study": self.KIND,
            "parameters": self.parameters,
            "runs": len(self.rows),
            "planned_runs": self.planned_runs,
            "finished": self.finished,
            "failed_runs": sum(row.failed for row in self.rows),
            "sound": self.sound,
            "caveat": self.subject.caveat,
            **self.summary(),
            "warnings": self.warnings,
            "rows": self.records(),
        }

    def write(self, folder: PathLike) -> None:
        """runs.csv and study.json, and of an order study a file for `--discovery-order` for each notable order."""
        with guarded(self.read_from):
            write_files(folder, self._files())

    def _files(self) -> dict[str, Callable[[], Chunks]]:
        return {
            TABLE_FILE: lambda: csv_lines(self.records()),
            SUMMARY_FILE: lambda: [json.dumps(self.to_json(), indent=1), "\n"],
        }

    def _with_replay(self, row: R) -> dict[str, Any]:
        return {**row.to_json(), "replay": self.replay(row)}

    def __repr__(self) -> str:
        return f"<{type(self).__name__} of {self.subject.fabric!r}: {counted(len(self.rows), 'run')}>"


@attrs.frozen
class Placement:
    """Where the runs happen, and where their rows go. None of it changes a row."""

    jobs: int | None
    scheduler: str | None
    out: PathLike | None
    progress: Progress

    def __attrs_post_init__(self) -> None:
        check_placement(self.jobs, self.scheduler)
        announce_outputs(*paths_of_study(self.out))

    def written(self, study: S) -> S:
        if self.out is not None:
            study.write(self.out)
        return study


def paths_of_study(folder: PathLike | None) -> list[Path]:
    """What every study writes in its folder. One that resumes leaves the saved fabric as it is."""
    if folder is None:
        return []
    root = output_path(folder)
    names = [FILE_NAME, TABLE_FILE, SUMMARY_FILE]
    if not os.path.exists(root / FILE_NAME):  # noqa: PTH110 (Path raises on a long name)
        names.append(FABRIC_FILE)
    return [root / name for name in names]


def require_few_enough(runs: int) -> None:
    if runs > MAX_RUNS:
        raise LimitError(f"the study would have {runs:,} runs; the limit is {MAX_RUNS:,}")


def parameters_of(kind: str, subject: StudyInputs, **own: Any) -> dict[str, Any]:
    return {"study": kind, "emu": VERSION, **subject.parameters, **own}


def cabling_digest(fabric: Fabric) -> str:
    """Of what rows refer to, and a fabric file keeps: the order of the nodes, and their cables."""
    return digest_of((node.guid, sorted(node.links.items())) for node in fabric.nodes.values())


def run_rows(
    measure: Callable[[R], R],
    planned: Sequence[R],
    subject: StudyInputs,
    engines: Sequence[StudiedEngine],
    parameters: Mapping[str, Any],
    placement: Placement,
    **own_notes: Any,
) -> tuple[list[R], int]:
    """`measure` fills in a planned row. Returns the rows in the plan's order, and how many had been saved before."""
    with row_runner(measure, planned, subject, engines, parameters, placement, **own_notes) as runner:
        return runner.run(planned), runner.resumed


@attrs.define
class RowRunner(Generic[R]):
    """For a study that makes its rows in several rounds."""

    _work: Callable[[R], R]
    _positions: Mapping[tuple[Any, ...], int]
    _placement: Placement
    _ledger: Ledger[R] | None
    _done: dict[tuple[Any, ...], R]
    resumed: int

    def run(self, planned: Sequence[R]) -> list[R]:
        placement, done = self._placement, self._done
        if left := [row for row in planned if row.key not in done]:
            placement.progress("running", len(done), len(self._positions))
            finished: Generator[tuple[R, R], None, None] = run_all(
                self._work, left, jobs=placement.jobs, scheduler=placement.scheduler, on_lost=_failed
            )
            with contextlib.closing(finished):
                for _, row in finished:
                    if self._ledger is not None:
                        self._ledger.add(row, self._positions[row.key])
                    done[row.key] = row
                    placement.progress("running", len(done), len(self._positions))
        return [done[row.key] for row in planned]


@contextlib.contextmanager
def row_runner(
    measure: Callable[[R], R],
    planned: Sequence[R],
    subject: StudyInputs,
    engines: Sequence[StudiedEngine],
    parameters: Mapping[str, Any],
    placement: Placement,
    **own_notes: Any,
) -> Iterator[RowRunner[R]]:
    """`planned` has the keys of all the rows that may be run."""
    positions = {row.key: at for at, row in enumerate(planned)}
    with contextlib.ExitStack() as cleanup:
        ledger, done = None, {}
        work = _Work(measure, engines, frozenset(subject.warnings))
        if placement.out is not None:
            folder = output_path(placement.out)
            notes = Notes(
                source=subject.source,
                cabling=cabling_digest(subject.fabric),
                flags=subject.flags,
                engines=tuple(engine.flag for engine in engines),
                warnings=tuple(subject.warnings),
                planned_runs=len(planned),
                own=own_notes,
                caveat=subject.caveat,
                last_words=subject.last_words,
            )
            ledger = cleanup.enter_context(open_ledger(folder, type(planned[0])))
            done = {row.key: row for row in ledger.resume(parameters, attrs.asdict(notes), positions)}
            if done and ledger.other_release is not None:
                subject.warnings.append(_repeat_some(work, ledger, [row for row in planned if row.key in done], done))
            ledger.mend()
            if not (done and (folder / FABRIC_FILE).exists()):
                write_file(folder / FABRIC_FILE, ibnetdiscover.write(subject.fabric))
        yield RowRunner(work, positions, placement, ledger, done, len(done))


def _repeat_some(
    work: Callable[[R], R], ledger: Ledger[R], planned: Sequence[R], saved: Mapping[tuple[Any, ...], R]
) -> str:
    """Refuses another release's rows unless the worst and a sample come out the same. Returns a warning."""
    worst = max(planned, key=lambda row: saved[row.key].badness())
    others = Stream(0, "rows to repeat").shuffled([row for row in planned if row is not worst])
    sample = [worst, *others][:_ROWS_REPEATED]
    for row in sample:
        ledger.require_same_row(saved[row.key], work(row))
    return (
        f"emu {ledger.other_release} began this study; {len(sample)} of its {counted(len(saved), 'saved run')} gave"
        " the same figures again, but its rows keep its trace digests and lack any newer column"
    )


@attrs.frozen
class _Work(Generic[R]):
    measure: Callable[[R], R]
    engines: Sequence[StudiedEngine]
    known_warnings: frozenset[str]

    def __call__(self, planned: R) -> R:
        for engine in self.engines:
            engine.load()  # a worker that lacks the file must stop the study, not fill it with failed rows
        try:
            row = self.measure(planned)
        except NotStartedError:
            raise
        except (Exception, SystemExit) as error:
            return _failed(planned, failure_text(error))
        return attrs.evolve(row, warnings=tuple(text for text in row.warnings if text not in self.known_warnings))


def _failed(planned: R, why: str) -> R:
    return attrs.evolve(planned, error=why)
