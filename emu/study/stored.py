"""Opens a study's folder without running anything, and without changing it. Not even an engine's file is loaded.

The rows and the parameters are in the ledger. Its header also has notes, and the fabric lies beside it. Release 0.1.0
kept neither, so its notes are pieced together from the parameters and from study.json, if the study got that far.
"""

import contextlib
import itertools
import json
import math
import os
import shlex
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, TypeVar

import attrs

from emu.base.errors import InputError, UsageError
from emu.base.files import PathLike, guarded
from emu.fabric.model import End, Fabric
from emu.fabric.spec import is_spec
from emu.formats.fabrics.load import load_fabric
from emu.formats.text import read_text
from emu.routing.shapes.mesh import find_mesh
from emu.scenario.config.options import FILE_OPTIONS, OPTIONS, flag_of
from emu.study import ledger
from emu.study.base import FABRIC_FILE, SUMMARY_FILE, Notes, Study, cabling_digest
from emu.study.failures import Baseline, FailureRow, FailureStudy, parts_of
from emu.study.inputs import StudyInputs, by_unique_name, fabric_digest
from emu.study.order import OrderRow, OrderStudy, Setting
from emu.study.origin import OriginRow, OriginStudy
from emu.study.rows import Row, from_saved

T = TypeVar("T")

_ROW_TYPES: dict[str, type[Row]] = {"order": OrderRow, "failures": FailureRow, "origin": OriginRow}
_NS_PER_S = 1e9


@guarded()
def load_study(folder: PathLike) -> Study[Any]:
    """Open a stored study, finished or not, whichever release made it."""
    path = Path(folder, ledger.FILE_NAME)
    if not os.path.isfile(path):  # noqa: PTH113 (Path raises on a name that is too long)
        raise InputError(f"this is not the folder of a study: it has no {ledger.FILE_NAME}", os.fspath(folder))
    header, rows = ledger.read(path, _ROW_TYPES)
    if not rows:
        raise InputError("the study was stopped before any run had finished", os.fspath(folder))
    try:
        study = _study_from(Path(folder), header, rows)
        study.to_json()  # so that rows which do not fit the header are refused here, and not halfway through a report
    except (LookupError, TypeError, ValueError, AttributeError, OverflowError, UsageError) as error:
        raise InputError(f"the header is damaged, or the rows are not its own ({error})", str(path), 1) from None
    return study


def _study_from(folder: Path, header: Mapping[str, Any], rows: list[Any]) -> Study[Any]:
    """Raises one of the errors that `load_study` catches if the header does not fit the rows."""
    parameters = header["parameters"]
    if "notes" in header:
        notes = from_saved(Notes, header["notes"])
        fabric = _fabric_in(folder / FABRIC_FILE, cabling_digest, notes.cabling)
    else:
        notes, fabric = _notes_of_first_release(folder, parameters, rows)
    kind = parameters["study"]
    for name in ("seed", "max_lanes", "samples", "at_once") if kind == "failures" else ("seed", "max_lanes"):
        if not isinstance(parameters[name], int):
            raise TypeError(f"{name} is not a whole number")
    if not (isinstance(nodes := parameters.get("nodes", []), list) and all(isinstance(job, str) for job in nodes)):
        raise TypeError("nodes is not a list of hostlists")
    subject = StudyInputs(
        fabric=fabric or Fabric(),
        source=notes.source,
        manager_at=_manager_at(parameters),
        parameters=parameters,
        warnings=list(notes.warnings),
        caveat=notes.caveat,
        flags=notes.flags,
        last_words=notes.last_words,
    )
    names = [identity.partition("@")[0] for identity in _listed(parameters["engine"])]
    return {"order": _order_study, "failures": _failure_study, "origin": _origin_study}[kind](
        notes.own,
        subject=subject,
        parameters=parameters,
        engine_flags=by_unique_name(zip(names, notes.engines, strict=True)),
        rows=rows,
        planned_runs=notes.planned_runs,
    )


def _order_study(own_notes: Mapping[str, Any], **fields: Any) -> Study[Any]:
    listed = {Setting(*setting): count for setting, count in own_notes.get("listed_in_full", ())}
    study = OrderStudy(**fields, listed_in_full=listed, ignored=list(own_notes.get("ignored", ())))
    if isinstance(climb := study.parameters["climb"], str):  # release 0.1.0 did not keep it in the rows
        study = attrs.evolve(study, rows=[attrs.evolve(row, climb=climb) for row in study.rows])
    if study.search and sum(row.shrinking_runs is not None for row in study.rows) == own_notes["settings"]:
        study = attrs.evolve(study, planned_runs=len(study.rows))  # a search ends early if it runs out of orders
    if strangers := {row.engine for row in study.rows} - study.engine_flags.keys():
        raise KeyError(min(strangers))
    return study


def _failure_study(own_notes: Mapping[str, Any], **fields: Any) -> Study[Any]:
    baseline = from_saved(Baseline, own_notes["intact"]) if "intact" in own_notes else None
    study = FailureStudy(**fields, baseline=baseline, possible=fields["parameters"]["samples"])
    failed = {part for row in study.rows for part in row.ends}
    if not study.has_fabric:
        return study
    candidates = parts_of(study.subject.subnet, study.parameters["parts"])
    if strangers := failed.difference(candidates):
        raise KeyError(min(strangers))
    return attrs.evolve(study, possible=math.comb(len(candidates), study.parameters["at_once"]))


def _origin_study(own_notes: Mapping[str, Any], **fields: Any) -> Study[Any]:
    mesh = find_mesh(fields["subject"].subnet)
    study = OriginStudy(**fields, mesh=mesh)
    guids = {int(row.guid, 16) for row in study.rows}
    if study.has_fabric and not (mesh and guids <= mesh.coordinates.keys()):
        raise KeyError("an origin")
    return study


def _listed(value: T | list[T]) -> list[T]:
    return value if isinstance(value, list) else [value]


def _manager_at(parameters: Mapping[str, Any]) -> End:
    guid, port = parameters["manager_at"].split(":")
    return End(int(guid, 16), int(port))


def _fabric_in(source: PathLike, digest_of: Callable[[Fabric], str], digest: str) -> Fabric | None:
    """The fabric in a file or a spec, if it is still the one with this digest. A pipe is not read: it may never end."""
    with contextlib.suppress(InputError, UsageError):
        if source != "-" and (os.path.isfile(source) or is_spec(os.fspath(source))):  # noqa: PTH113
            fabric = load_fabric(source)
            return fabric if digest_of(fabric) == digest else None
    return None


def _notes_of_first_release(folder: Path, parameters: dict[str, Any], rows: list[Any]) -> tuple[Notes, Fabric | None]:
    """The notes of a study of 0.1.0, and its fabric if that is still where it was read. It also sorts the rows."""
    summary: dict[str, Any] = {}
    with contextlib.suppress(InputError, ValueError, RecursionError):
        if (folder / SUMMARY_FILE).is_file():
            saved = json.loads(read_text(folder / SUMMARY_FILE))
            summary = saved if isinstance(saved, dict) and saved.get("parameters") == parameters else {}
    words = shlex.split(summary["worst"]["replay"]) if summary else ["emu", "run", "FABRIC"]
    fabric = _fabric_in(words[2], fabric_digest, parameters["fabric"]) if summary else None
    planned = summary.get("runs", parameters.get("samples"))
    if parameters["study"] == "order":
        planned = parameters["seeds"] * math.prod(len(_listed(parameters.get(name))) for name in Setting._fields)
    _sort_as_planned(rows, parameters, summary)
    identities = _listed(parameters["engine"])
    run_warnings = ["rarer warnings", *(text for row in rows for text in row.warnings)]
    notes = Notes(
        source=words[2],
        cabling="",
        flags=_flags_of_first_release(parameters, words, fabric, moved=bool(summary.get("worst", {}).get("standby"))),
        engines=tuple(f"FILE.py:{each.partition('@')[0]}" if "@" in each else each for each in identities),
        warnings=tuple(text for text in summary.get("warnings", ()) if not text.endswith(tuple(run_warnings))),
        planned_runs=planned,
        own={"intact": summary["intact"]} if "intact" in summary else {},
    )
    return notes, fabric


def _flags_of_first_release(
    parameters: Mapping[str, Any], replay: list[str], fabric: Fabric | None, *, moved: bool
) -> dict[str, Any]:
    """Rebuild the flags from the parameters. The names of files come from the words of a saved `replay` command.

    If the manager `moved` in that run, the command's `--manager-at` names the standby, and so is not used.
    """
    given = dict(itertools.pairwise(replay))
    flags: dict[str, Any] = {}
    for name, option in OPTIONS.items():
        value: Any = parameters.get(option.setting or name)
        if value is None or isinstance(value, list) or name == "engine":
            continue
        if name in FILE_OPTIONS:
            value = given.get(flag_of(name), "FILE")
        elif name == "origin" and isinstance(value, int):
            value = given.get(flag_of(name), f"{value:#018x}")
        flags[name] = float(value) / _NS_PER_S if name.endswith("_s") else value
    if fabric is not None and fabric.default_manager_port() == _manager_at(parameters):
        del flags["manager_at"]
    elif replay[2:] != ["FABRIC"] and not moved:
        flags["manager_at"] = given.get(flag_of("manager_at"))
    return flags


def _sort_as_planned(rows: list[Any], parameters: Mapping[str, Any], summary: Mapping[str, Any]) -> None:
    if not summary and parameters["study"] == "order":
        rows.sort(key=lambda row: row.seed)
    elif summary:
        key = [name for name in rows[0].KEY if name in summary["rows"][0]]
        places = {tuple(record[name] for name in key): at for at, record in enumerate(summary["rows"])}
        rows.sort(key=lambda row: places[tuple(getattr(row, name) for name in key)])
