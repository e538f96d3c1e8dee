"""Reads a rules file together with all its warnings, and writes rules in any dialect."""

import collections
import contextlib
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

import attrs

from emu.base.errors import UsageError
from emu.base.files import PathLike
from emu.collectives.names import COLLECTIVES, LEVELS, MAX_RULES_FILE_BYTES, RELEASED_COMPONENTS
from emu.collectives.rules.advice import behaviour_of, check_rules
from emu.collectives.rules.detection import detect, refuse_tuned
from emu.collectives.rules.lookup import Lookup, look_up
from emu.collectives.rules.model import (
    MAX_INT32,
    RELEASES,
    Configuration,
    Dialect,
    Entry,
    Finding,
    Rules,
    RulesError,
    dialect_named,
)
from emu.collectives.rules.parser import parse
from emu.formats.text import read_text, source_name

_COMMENT_COLUMN = 32
_MOST_OF_A_KIND = 20


@attrs.frozen
class RulesFile:
    rules: Rules
    dialect: str
    findings: tuple[Finding, ...]
    releases: Mapping[str, str]
    """For each release, whether it `reads`, `misreads`, `rejects` or `crashes` on the file."""

    @property
    def warnings(self) -> list[str]:
        return [str(finding) for finding in self.findings]

    def look_up(self, collective: str, level: str, ranks: int, message_bytes: int) -> Lookup:
        """Which rule decides a call on a communicator of `ranks` at that level, and why."""
        return look_up(self.rules, collective, level, ranks, message_bytes)

    def to_text(self, dialect: str) -> str:
        return format_rules(self.rules, dialect)

    def to_json(self) -> dict[str, Any]:
        return {
            "dialect": self.dialect,
            "rules": [list(rule.dumped) for rule in self.rules],
            "lines": [rule.line for rule in self.rules],
            "algorithms": [rule.algorithm for rule in self.rules],
            "releases": dict(self.releases),
            "warnings": self.warnings,
            "findings": [attrs.asdict(finding) for finding in self.findings],
        }


def read_rules(source: PathLike, dialect: str | None = None) -> RulesFile:
    """Read a HAN rules file as its author meant it, or as the reader of a `dialect` would."""
    text = read_text(source, limit_bytes=MAX_RULES_FILE_BYTES)
    return _examine(text, _as_saved(source) or text, dialect, source_name(source))


def parse_rules(text: str, dialect: str | None = None) -> RulesFile:
    """Read HAN rules from text, as `read_rules` does from a file."""
    return _examine(text, text, dialect, "rules")


def with_losses(file: RulesFile, dialect: str) -> RulesFile:
    """A copy with further findings, on what is lost when the rules are written in `dialect`."""
    return attrs.evolve(file, findings=(*file.findings, *_abridged(losses(file.rules, dialect))))


def _as_saved(source: PathLike) -> str | None:
    """The undecoded bytes that Open MPI would read, one character each. None for a pipe, which cannot be read twice."""
    with contextlib.suppress(OSError):
        if source != "-" and Path(source).is_file():
            return Path(source).read_bytes().decode("latin-1")
    return None


def _examine(text: str, saved: str, dialect: str | None, source: str) -> RulesFile:
    """`text` is the file as emu decoded it, and `saved` is its raw bytes, as a release would see them."""
    refuse_tuned(text, source)
    if dialect is None:
        reading = meant = detect(text, source)
    else:
        reading = meant = parse(text, dialect_named(dialect), source)
        with contextlib.suppress(RulesError):
            meant = detect(text)
    findings = [*reading.findings, *check_rules(reading.rules)]
    outcomes: dict[str, str] = {}
    for release in RELEASES:
        outcome, of_release = behaviour_of(release, text, meant.rules, reading.findings)
        findings += of_release
        as_saved = outcome if saved == text else behaviour_of(release, saved, meant.rules, reading.findings).outcome
        if as_saved != outcome:
            cause = f"Open MPI {release.name} {as_saved} the file as it is saved; it needs ASCII with LF line ends"
            findings.append(Finding("saved-form", None, cause))
        outcomes[release.name] = as_saved
    return RulesFile(reading.rules, reading.dialect.name, _abridged(findings), outcomes)


def _abridged(findings: Iterable[Finding]) -> tuple[Finding, ...]:
    """Sort findings by line, and keep only the first few of each kind, with a count of the rest."""
    seen: collections.Counter[str] = collections.Counter()
    kept = []
    for finding in sorted(findings, key=lambda each: each.line or 0):
        seen[finding.kind] += 1
        if seen[finding.kind] <= _MOST_OF_A_KIND:
            kept.append(finding)
    floods = ((kind, count - _MOST_OF_A_KIND) for kind, count in seen.items() if count > _MOST_OF_A_KIND)
    return (*kept, *(Finding(kind, None, f"and {more:,} more of this kind") for kind, more in floods))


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
    """The depth of indentation, the fields and the comment of each line."""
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
