"""What all studies have in common.

A study makes many runs, and keeps a *row* of figures for each. A study function reads its inputs, plans one row for
each run, with only the fields that identify the run, and builds a `Study` that has no rows yet. `run_study` then has
workers fill in the planned rows. If the study has a folder, each row is added to the *ledger* there (see `ledger`) as
it comes, and the rows that the ledger holds already are not run again.
"""

import abc
import collections
import contextlib
import functools
import json
import os
from collections.abc import Callable, Generator, Mapping, Sequence
from pathlib import Path
from typing import Any, ClassVar, Generic, TypeAlias, TypeVar

import attrs

from emu.base.display import DrawsItself
from emu.base.errors import LimitError
from emu.base.events import Progress
from emu.base.files import (
    Chunks,
    PathLike,
    announce_outputs,
    guarded,
    inputs_so_far,
    output_path,
    write_file,
    write_files,
)
from emu.base.randomness import Stream
from emu.base.text import counted
from emu.base.version import VERSION
from emu.fabric.model import Fabric
from emu.formats.fabrics import ibnetdiscover
from emu.launch.launcher import NotStartedError
from emu.study.inputs import StudiedEngine, StudyInputs, digest_of
from emu.study.ledger import FILE_NAME, SCHEMA, Ledger, R, open_ledger
from emu.study.rows import csv_lines, failure_text
from emu.study.workers import check_placement, run_all

S = TypeVar("S", bound="Study[Any]")
RunRows: TypeAlias = Callable[[Sequence[R]], list[R]]
"""Fills in some planned rows, in parallel, and returns them in the same order."""

MAX_RUNS = 1_000_000
FABRIC_FILE = "studied-fabric.net"
SUMMARY_FILE = "study.json"
TABLE_FILE = "runs.csv"
_MOST_WARNINGS = 8
_ROWS_REPEATED = 12
"""How many saved rows are run again, as a check, before a study that another release began is resumed."""


@attrs.frozen(kw_only=True)
class Notes:
    """The part of a ledger's header that is only needed to show a stored study. None of it decides a row."""

    source: str
    cabling: str
    """The `cabling_digest` of the fabric that is saved beside the rows."""
    flags: dict[str, Any]
    engines: tuple[str, ...]
    """Each engine as a command line gives it."""
    warnings: tuple[str, ...]
    planned_runs: int | None
    own: dict[str, Any]
    """What `Study.own_notes` gave."""
    last_words: tuple[str, ...] = ()
    """The end of each replay command, such as `-- opensm`."""
    caveat: str | None = None


@attrs.frozen(kw_only=True, eq=False, repr=False)
class Study(DrawsItself, abc.ABC, Generic[R]):
    KIND: ClassVar[str]

    subject: StudyInputs
    """What is studied: the fabric and the options."""
    parameters: dict[str, Any]
    """All that decides the rows. A saved study resumes only if these are the same."""
    engine_flags: Mapping[str, str]
    """For the name of each engine, its value of `--engine`. Only an order study has several."""
    rows: Sequence[R] = ()
    """One row for each run, in an order that does not depend on where or when they ran."""
    resumed: int = 0
    """How many of the rows had been saved before."""
    planned_runs: int | None = None
    """It exceeds the number of rows if a stored study is unfinished, and is None if its folder does not tell."""
    read_from: frozenset[str] = attrs.Factory(inputs_so_far)
    """The study's input files and folders. Neither `write` nor a report will overwrite them."""

    @property
    def finished(self) -> bool:
        return self.planned_runs is not None and len(self.rows) >= self.planned_runs

    @property
    def has_fabric(self) -> bool:
        """Whether the fabric is known. A stored study may lack it, and its `subject.fabric` is empty."""
        return bool(self.subject.fabric.nodes)

    @property
    def sound(self) -> bool:
        return all(row.sound for row in self.rows)

    @property
    def warnings(self) -> list[str]:
        """The warnings about the inputs, followed by the commonest ones of the runs."""
        warnings = list(self.subject.warnings)
        seen = collections.Counter(text for row in self.rows for text in dict.fromkeys(row.warnings))
        for text, runs in seen.most_common(_MOST_WARNINGS):
            warnings.append(text if runs == len(self.rows) else f"in {counted(runs, 'run')}: {text}")
        if len(seen) > _MOST_WARNINGS:
            warnings.append(f"and {len(seen) - _MOST_WARNINGS:,} rarer warnings")
        return warnings

    @abc.abstractmethod
    def replay(self, row: R) -> str:
        """The command that repeats one run."""

    @abc.abstractmethod
    def summary(self) -> dict[str, Any]:
        """The keys of the JSON that only this kind of study has."""

    def own_notes(self) -> dict[str, Any]:
        """What this kind of study needs, besides its parameters and rows, to be opened from its folder."""
        return {}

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
        """Write runs.csv and study.json. An order study adds its notable orders, as files for `--discovery-order`."""
        with guarded(self.read_from):
            write_files(folder, self._files())

    def _files(self) -> dict[str, Callable[[], Chunks]]:
        return {
            TABLE_FILE: lambda: csv_lines(self.records()),
            SUMMARY_FILE: lambda: [json.dumps(self.to_json(), indent=1), "\n"],
        }

    def _with_replay(self, row: R) -> dict[str, Any]:
        return {**row.to_json(), "replay": self.replay(row)}

    def _command(self, *words: str, **changes: Any) -> str:
        """A replay command, for a study with one engine and one seed."""
        engine = next(iter(self.engine_flags.values()))
        return self.subject.command(*words, engine=engine, **changes, seed=self.parameters["seed"] or None)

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


def paths_of_study(folder: PathLike | None) -> list[Path]:
    """The files that every study writes in its folder. A study that resumes leaves the saved fabric as it is."""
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
    """A digest of the order of the nodes and of their cables. Rows refer to these, and a fabric file keeps them."""
    return digest_of((node.guid, sorted(node.links.items())) for node in fabric.nodes.values())


def run_study(
    study: S,
    planned: Sequence[R],
    measure: Callable[[R], R],
    engines: Sequence[StudiedEngine],
    placement: Placement,
    search: Callable[[RunRows[R]], list[R]] | None = None,
) -> S:
    """Have `measure` fill in each planned row. Returns the study with its rows, and writes its folder if it has one.

    With `search`, that function is called to choose the rows, and is given the function that runs a batch of them. The
    key of each row that it chooses must be in `planned`.
    """
    positions = {row.key: at for at, row in enumerate(planned)}
    work: Callable[[R], R] = functools.partial(_run_row, measure, engines, frozenset(study.subject.warnings))
    ledger: Ledger[R] | None = None
    done: dict[tuple[Any, ...], R] = {}

    def run_rows(rows: Sequence[R]) -> list[R]:
        if left := [row for row in rows if row.key not in done]:
            placement.progress("running", len(done), len(positions))
            finished: Generator[tuple[R, R], None, None]
            finished = run_all(work, left, jobs=placement.jobs, scheduler=placement.scheduler, on_lost=_failed)
            with contextlib.closing(finished):
                for _, row in finished:
                    if ledger is not None:
                        ledger.add(row, positions[row.key])
                    done[row.key] = row
                    placement.progress("running", len(done), len(positions))
        return [done[row.key] for row in rows]

    with contextlib.ExitStack() as cleanup:
        if placement.out is not None:
            folder = output_path(placement.out)
            ledger = cleanup.enter_context(open_ledger(folder, type(planned[0])))
            done |= _resume(study, planned, work, ledger)
            if not (done and (folder / FABRIC_FILE).exists()):
                write_file(folder / FABRIC_FILE, ibnetdiscover.write(study.subject.fabric))
        resumed = len(done)
        rows = search(run_rows) if search else run_rows(planned)
    study = attrs.evolve(study, rows=rows, resumed=resumed, planned_runs=len(rows), read_from=inputs_so_far())
    if placement.out is not None:
        study.write(placement.out)
    return study


def _resume(
    study: Study[R], planned: Sequence[R], work: Callable[[R], R], ledger: Ledger[R]
) -> dict[tuple[Any, ...], R]:
    """The saved rows by their keys.

    If another release of emu saved them, the worst row and a random sample are run again, and must give the same
    figures.
    """
    subject = study.subject
    notes = Notes(
        source=subject.source,
        cabling=cabling_digest(subject.fabric),
        flags=subject.flags,
        engines=tuple(study.engine_flags.values()),
        warnings=tuple(subject.warnings),
        planned_runs=len(planned),
        own=study.own_notes(),
        last_words=subject.last_words,
        caveat=subject.caveat,
    )
    saved = {row.key: row for row in ledger.resume(study.parameters, attrs.asdict(notes), {row.key for row in planned})}
    if saved and ledger.other_release is not None:
        candidates = [row for row in planned if row.key in saved]
        worst = max(candidates, key=lambda row: saved[row.key].badness())
        others = Stream(0, "rows to repeat").shuffled([row for row in candidates if row is not worst])
        sample = [worst, *others][:_ROWS_REPEATED]
        for row in sample:
            ledger.require_same_row(saved[row.key], work(row))
        subject.warnings.append(
            f"emu {ledger.other_release} began this study; {len(sample)} of its {counted(len(saved), 'saved run')}"
            " were repeated, with the same figures, but its rows keep its trace digests and lack any newer column"
        )
    ledger.mend()
    return saved


def _run_row(measure: Callable[[R], R], engines: Sequence[StudiedEngine], known: frozenset[str], planned: R) -> R:
    """Fill in one row, in a worker. A crash becomes the row's error. The study's `known` warnings are left out."""
    for engine in engines:
        engine.load()  # a worker that lacks the file must stop the study, not fill it with failed rows
    try:
        row = measure(planned)
    except NotStartedError:
        raise
    except (Exception, SystemExit) as error:
        return _failed(planned, failure_text(error))
    return attrs.evolve(row, warnings=tuple(text for text in row.warnings if text not in known))


def _failed(planned: R, why: str) -> R:
    return attrs.evolve(planned, error=why)
