"""Rules as a file holds them: in file order, with nothing sorted or merged. Lines take no part in equality."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import attrs

from emu.base.errors import InputError
from emu.collectives.names import COMPONENTS, RELEASED_COMPONENTS, require_name


# JOINED model.py
class RulesError(InputError):
    """A rules file that cannot be read. `kind` names the field at fault, as in `bad-component`."""

    def __init__(self, cause: str, source: str | None = None, line: int | None = None, kind: str = "") -> None:
        super().__init__(cause, source, line)
        self.kind = kind

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.cause, self.source, self.line, self.kind)


@attrs.frozen
class Finding:
    """Something that the author of a file should know. `kind` is a fixed label, as in `unsorted-sizes`."""

    kind: str
    line: int | None
    text: str

    def __str__(self) -> str:
        place = "" if self.line is None else f"line {self.line}: "
        return f"{place}{self.text} [{self.kind}]"


@attrs.frozen
class Entry:
    message_bytes: int
    component: str
    algorithm: str | None = None
    segments: tuple[int, ...] = ()
    line: int = attrs.field(default=0, eq=False)


@attrs.frozen
class Configuration:
    ranks: int
    entries: tuple[Entry, ...]
    line: int = attrs.field(default=0, eq=False)


@attrs.frozen
class LevelBlock:
    level: str
    configurations: tuple[Configuration, ...]
    line: int = attrs.field(default=0, eq=False)


@attrs.frozen
class CollectiveBlock:
    collective: str
    levels: tuple[LevelBlock, ...]
    line: int = attrs.field(default=0, eq=False)


class Rule(NamedTuple):
    """One entry with all that leads to it. `ranks` and `message_bytes` are the least that it applies to."""

    collective: str
    level: str
    ranks: int
    message_bytes: int
    component: str
    algorithm: str | None
    line: int

    @classmethod
    def of(cls, block: CollectiveBlock, level: LevelBlock, configuration: Configuration, entry: Entry) -> "Rule":
        place = block.collective, level.level, configuration.ranks
        return cls(*place, entry.message_bytes, entry.component, entry.algorithm, entry.line)

    @property
    def dumped(self) -> tuple[str, str, int, int, str]:
        """The fields that Open MPI's own dump shows."""
        return self[:5]


@attrs.frozen
class Rules:
    blocks: tuple[CollectiveBlock, ...] = ()

    def __iter__(self) -> Iterator[Rule]:
        """Every rule in file order, even those that can never win."""
        for block in self.blocks:
            for level in block.levels:
                for configuration in level.configurations:
                    for entry in configuration.entries:
                        yield Rule.of(block, level, configuration, entry)


# JOINED dialects.py
# JOINED What each version of the file format allows.
@attrs.frozen
class Dialect:
    name: str
    has_names: bool = True
    """Names for collectives and components, with segment lists and 64-bit decimal message sizes."""
    has_level_names: bool = False
    has_algorithms: bool = False
    numbered_components: tuple[str, ...] = ()
    """The components that may be given by number, in the order of their numbers."""


NUMERIC = Dialect("numeric", has_names=False, numbered_components=COMPONENTS)
V4 = Dialect("4.1")
V5 = Dialect("5.x", has_level_names=True, has_algorithms=True)

RELEASES = (V4, V5)
DIALECTS = {dialect.name: dialect for dialect in (NUMERIC, *RELEASES)}
DIALECT_ALIASES = {"4": "4.1", "4.1.x": "4.1", "5": "5.x", "5.0": "5.x"}


def dialect_named(name: str) -> Dialect:
    return DIALECTS[require_name(DIALECT_ALIASES.get(name, name), DIALECTS, "dialect")]


def other_meaning(number: int, component: str) -> str | None:
    """What a component's number stands for in the numbering that was not taken, if that differs."""
    for numbering, place in ((COMPONENTS, "the numeric form"), (RELEASED_COMPONENTS, "4.1 and 5.x")):
        if number < len(numbering) and numbering[number] != component:
            return f"{numbering[number]} in {place}"
    return None
