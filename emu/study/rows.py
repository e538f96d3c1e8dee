"""The row that a study keeps of each run, and its forms in JSON and CSV."""

import csv
import io
import typing
from collections.abc import Collection, Iterable, Iterator, Mapping
from typing import Any, ClassVar, Self, TypeVar

import attrs

from emu.base.errors import EmuError
from emu.base.text import printable
from emu.routing.contract import TooManyLanesError
from emu.scenario.result import Result
from emu.verify.checker import check

A = TypeVar("A", bound=attrs.AttrsInstance)

_FORMULA_STARTS = ("=", "+", "-", "@")


@attrs.frozen(kw_only=True)
class Row:
    """The figures of one run. A study plans a row with only its `KEY` fields, and the run fills in the rest.

    A figure is None if the run failed before it was known. Fields that are tuples are saved, but are not CSV columns.
    """

    KEY: ClassVar[tuple[str, ...]]
    """The fields that say which run this is."""

    engine_used: str | None = None
    sound: bool = False
    exceeds_lanes: bool = False
    """Whether the routes needed too many VLs to be installed. The next three figures then describe those routes."""
    lanes: int | None = None
    max_channel_routes: int | None = None
    routes_digest: str | None = None
    trace_digest: str | None = None
    error: str | None = None
    warnings: tuple[str, ...] = ()

    @property
    def key(self) -> tuple[Any, ...]:
        return tuple(getattr(self, name) for name in self.KEY)

    @property
    def failed(self) -> bool:
        """Whether the run gave no routes at all."""
        return self.routes_digest is None

    def badness(self) -> tuple[int, ...]:
        """A sort key that is higher for a worse run."""
        return self.failed, not self.sound, self.lanes or 0, self.max_channel_routes or 0

    def to_json(self) -> dict[str, Any]:
        """The columns: first the key, then those of this kind of study, then the common ones, and last the error."""
        values = attrs.asdict(self, filter=lambda _, value: not isinstance(value, tuple))
        error = values.pop("error")
        own = {name: value for name, value in values.items() if name not in attrs.fields_dict(Row)}
        return {name: values[name] for name in self.KEY} | own | values | {"error": error}

    @classmethod
    def from_saved(cls, saved: Mapping[str, Any], *, of_this_release: bool = True) -> Self:
        """The inverse of `attrs.asdict`. Raises ValueError. Only another release's row may lack or add fields."""
        fields = attrs.fields_dict(cls)
        if of_this_release and (odd := sorted(saved.keys() ^ fields.keys())):
            raise ValueError(f"the field {odd[0]!r} is {'missing' if odd[0] in fields else 'unknown'}")
        row = from_saved(cls, saved, any_size=cls.KEY)
        if len({row.lanes is None, row.max_channel_routes is None, row.routes_digest is None}) > 1:
            raise ValueError("it has only some of a routing's figures")
        return row


def from_saved(kind: type[A], saved: Mapping[str, Any], any_size: Collection[str] = ()) -> A:
    """Build an attrs class from its JSON form, without unknown fields. Raises ValueError for a wrong type.

    A number must fit in 64 bits, unless its field is in `any_size`.
    """
    values: dict[str, Any] = {}
    for name, field in attrs.fields_dict(kind).items():
        if name in saved:
            if not _fits(value := saved[name], field.type) or (name not in any_size and _is_absurd(value)):
                raise ValueError(f"the field {name!r} holds the wrong kind of value")
            values[name] = tuple(value) if isinstance(value, list) else value
        elif field.default is attrs.NOTHING:
            raise ValueError(f"the field {name!r} is missing")
    return kind(**values)


def _fits(value: object, kind: Any) -> bool:
    if typing.get_origin(kind) is tuple:
        return isinstance(value, list) and all(_fits(item, typing.get_args(kind)[0]) for item in value)
    return isinstance(value, dict if typing.get_origin(kind) is dict else kind)


def _is_absurd(value: object) -> bool:
    return isinstance(value, int | float) and not abs(value) < 1 << 64


def figures_of(result: Result) -> dict[str, Any]:
    """The fields of `Row` for a run that has ended."""
    error = result.routing_error
    figures: dict[str, Any] = {
        "sound": result.sound,
        "error": error and str(error),
        "warnings": tuple(text for text in result.warnings if error is None or str(error) not in text),
        "trace_digest": result.statistics.trace_digest,
    }
    if error is None:
        verdict = result.verdict
        figures |= {"engine_used": result.engine, "routes_digest": result.routes_digest}
    elif isinstance(error, TooManyLanesError):
        routing = error.routing
        verdict = check(routing.fabric, attrs.evolve(routing.tables, service_levels=None))
        figures |= {"engine_used": routing.engine, "routes_digest": routing.tables.digest(routing.fabric)}
        figures["exceeds_lanes"] = True
    else:
        return figures
    return figures | {"lanes": result.lanes_needed, "max_channel_routes": verdict.max_channel_routes}


def failure_text(error: BaseException) -> str:
    return str(error) if isinstance(error, EmuError) else f"{type(error).__name__}: {error}"


def csv_lines(records: Iterable[Mapping[str, Any]]) -> Iterator[str]:
    """A CSV file. It has a byte-order mark only if Excel needs one to read the names."""
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    for number, record in enumerate(records):
        if number == 0:
            writer.writerow(record)
        writer.writerow(map(_cell, record.values()))
    yield "" if text.getvalue().isascii() else "\N{ZERO WIDTH NO-BREAK SPACE}"
    yield text.getvalue()


def _cell(value: object) -> object:
    if isinstance(value, bool):
        return str(value).lower()
    if not isinstance(value, str):
        return value
    # Quote what a spreadsheet would take for a formula. Some spreadsheets start a new cell at each semicolon.
    parts = printable(value).split(";")
    return ";".join(f"'{part}" if part.lstrip(' "').startswith(_FORMULA_STARTS) else part for part in parts)
