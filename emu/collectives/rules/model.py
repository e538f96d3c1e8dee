"""The contents of a rules file, what can be wrong with one, and the dialects of the format.

A file is four nested lists: collectives, levels, configurations (by communicator size) and entries (by message size).
They are kept in file order, with nothing sorted or merged. Line numbers take no part in equality.
"""

from collections.abc import Iterator
from typing import Any, NamedTuple

import attrs

from emu.base.errors import InputError
from emu.collectives.names import COMPONENTS, require_name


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
    """The component for messages of at least `message_bytes`."""

    message_bytes: int
    component: str
    algorithm: str | None = None
    """The variant of han that follows `@`, such as `simple`."""
    segments: tuple[int, ...] = ()
    """The sizes in brackets after the component. Open MPI reads them and does not use them."""
    line: int = attrs.field(default=0, eq=False)


@attrs.frozen
class Configuration:
    """The entries for communicators of at least `ranks`."""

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
    """An entry with the collective, level and configuration that it lies in. Both sizes are lower bounds."""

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


@attrs.frozen
class Dialect:
    """What one version of the file format allows."""

    name: str
    has_names: bool = True
    """Whether it has names for collectives and components. Segment lists and 64-bit decimal sizes came with them."""
    has_level_names: bool = False
    has_algorithms: bool = False
    numbered_components: tuple[str, ...] = ()
    """The components that may be given by number, in the order of their numbers."""


MAX_INT32 = (1 << 31) - 1
"""The largest message size that the numeric form can hold, and that Open MPI's dump shows whole."""

NUMERIC = Dialect("numeric", has_names=False, numbered_components=COMPONENTS)
V4 = Dialect("4.1")
V5 = Dialect("5.x", has_level_names=True, has_algorithms=True)

RELEASES = (V4, V5)
DIALECTS = {dialect.name: dialect for dialect in (NUMERIC, *RELEASES)}
DIALECT_ALIASES = {"4": "4.1", "4.1.x": "4.1", "5": "5.x", "5.0": "5.x"}


def dialect_named(name: str) -> Dialect:
    return DIALECTS[require_name(DIALECT_ALIASES.get(name, name), DIALECTS, "dialect")]
