"""Rules as the text of any dialect."""

from collections.abc import Iterator

from emu.base.errors import UsageError
from emu.collectives.names import COLLECTIVES, LEVELS, RELEASED_COMPONENTS
from emu.collectives.rules.model import Configuration, Dialect, Entry, Finding, Rules, dialect_named
from emu.collectives.rules.parser import MAX_INT32

_COMMENT_COLUMN = 32


def format_rules(rules: Rules, dialect: str) -> str:
    """Every line gets a comment, since only then are the line numbers in Open MPI's messages right."""
    lines = _lines(rules, dialect_named(dialect))
    return "".join(f"{'  ' * depth + fields:{_COMMENT_COLUMN}} # {comment}\n" for depth, fields, comment in lines)


def losses(rules: Rules, dialect: str) -> list[Finding]:
    """The choices of algorithm that the dialect has no way to write."""
    target = dialect_named(dialect)
    return [
        Finding("dropped-algorithm", rule.line, f"the {target.name} dialect cannot say @{rule.algorithm}")
        for rule in rules
        if rule.algorithm and not target.has_algorithms
    ]


def _lines(rules: Rules, dialect: Dialect) -> Iterator[tuple[int, str, str]]:
    if not rules.blocks:
        raise UsageError("a rules file must hold at least one collective")
    yield 0, str(len(rules.blocks)), f"collectives (HAN dynamic rules, {dialect.name} dialect)"
    for block in rules.blocks:
        yield 0, *_identifier(block.collective, COLLECTIVES, dialect.has_names, "collective")
        yield 1, str(len(block.levels)), "levels"
        for level in block.levels:
            yield 1, *_identifier(level.level, LEVELS, dialect.has_level_names, "level")
            yield 2, str(len(level.configurations)), "configurations"
            for configuration in level.configurations:
                yield from _configuration_lines(configuration, dialect)


def _identifier(name: str, known: tuple[str, ...], by_name: bool, what: str) -> tuple[str, str]:
    return (name, what) if by_name else (str(known.index(name)), f"{what}: {name}")


def _configuration_lines(configuration: Configuration, dialect: Dialect) -> Iterator[tuple[int, str, str]]:
    if configuration.ranks < 1:
        raise UsageError(f"line {configuration.line}: no dialect can hold the communicator size {configuration.ranks}")
    yield 2, str(configuration.ranks), "from this communicator size"
    yield 3, str(len(configuration.entries)), "message sizes"
    for entry in configuration.entries:
        if dialect.has_names:
            yield 3, _named_entry(entry, dialect), "from this many bytes"
        else:
            yield 3, _numbered_entry(entry, dialect), f"from this many bytes: {entry.component}"


def _named_entry(entry: Entry, dialect: Dialect) -> str:
    if entry.component not in RELEASED_COMPONENTS:
        raise UsageError(f"line {entry.line}: the {dialect.name} dialect has no component {entry.component}")
    algorithm = f" @{entry.algorithm}" if entry.algorithm and dialect.has_algorithms else ""
    segments = f" [ {' '.join(map(str, entry.segments))} ]" if entry.segments else ""
    return f"{entry.message_bytes} {entry.component}{algorithm}{segments}"


def _numbered_entry(entry: Entry, dialect: Dialect) -> str:
    if entry.message_bytes > MAX_INT32:
        raise UsageError(f"line {entry.line}: the numeric form cannot hold the message size {entry.message_bytes}")
    return f"{entry.message_bytes} {dialect.numbered_components.index(entry.component)}"
