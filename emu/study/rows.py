"""One run's figures, and their forms in JSON and CSV."""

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
    """A figure is None where the run failed before it was known. The fields that are tuples are not columns."""

    KEY: ClassVar[tuple[str, ...]]
    """The fields that say which run this is."""

    engine_used: str | None = None
    sound: bool = False
    exceeds_lanes: bool = False
    lanes: int | None = None
    """Needed, whether or not there are so many."""
    max_channel_routes: int | None = None
    routes_digest: str | None = None
    """Like the two before it, of the routes that would have been installed if the lanes were exceeded."""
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
        return self.failed, not self.sound, self.lanes or 0, self.max_channel_routes or 0

    def to_json(self) -> dict[str, Any]:
        values = attrs.asdict(self, filter=lambda _, value: not isinstance(value, tuple))
        error = values.pop("error")
        own = {name: value for name, value in values.items() if name not in attrs.fields_dict(Row)}
        return {name: values[name] for name in self.KEY} | own | values | {"error": error}

    @classmethod
    def from_saved(cls, saved: Mapping[str, Any], *, of_this_release: bool = True) -> Self:
        """The inverse of `attrs.asdict`. Another release may have had other fields. Raises ValueError."""
        fields = attrs.fields_dict(cls)
        if of_this_release and (odd := sorted(saved.keys() ^ fields.keys())):
            raise ValueError(f"the field {odd[0]!r} is {'missing' if odd[0] in fields else 'unknown'}")
        row = from_saved(cls, saved, any_size=cls.KEY)
        if len({row.lanes is None, row.max_channel_routes is None, row.routes_digest is None}) > 1:
            raise ValueError("it has only some of a routing's figures")
        return row


def from_saved(kind: type[A], saved: Mapping[str, Any], any_size: Collection[str] = ()) -> A:
    """A record from its JSON form, with the types checked and unknown fields left out. Raises ValueError."""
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
    """The fields of `Row`."""
    error = result.routing_error
    warnings = tuple(text for text in result.warnings if error is None or str(error) not in text)
    common: dict[str, Any] = {"sound": result.sound, "error": error and str(error), "warnings": warnings}
    common["trace_digest"] = result.statistics.trace_digest
    if isinstance(error, TooManyLanesError):
        routing = error.routing
        engine, digest = routing.engine, routing.tables.digest(routing.fabric)
        verdict = check(routing.fabric, attrs.evolve(routing.tables, service_levels=None))
    elif error is None:
        engine, digest, verdict = result.engine, result.routes_digest, result.verdict
    else:
        return common
    return common | {
        "engine_used": engine,
        "exceeds_lanes": error is not None,
        "lanes": result.lanes_needed,
        "max_channel_routes": verdict.max_channel_routes,
        "routes_digest": digest,
    }


def failure_text(error: BaseException) -> str:
    return str(error) if isinstance(error, EmuError) else f"{type(error).__name__}: {error}"


def csv_lines(records: Iterable[Mapping[str, Any]]) -> Iterator[str]:
    """With a byte-order mark only where Excel needs one to read the names."""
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
    # A spreadsheet that splits at semicolons would start a cell after one.
    parts = printable(value).split(";")
    return ";".join(f"'{part}" if part.lstrip(' "').startswith(_FORMULA_STARTS) else part for part in parts)
