"""A rules file, with all that there is to say about it."""

import collections
import contextlib
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import attrs

from emu.base.files import PathLike
from emu.collectives.names import MAX_RULES_FILE_BYTES
from emu.collectives.rules.advice import Fate, advice, fate
from emu.collectives.rules.detection import detect, refuse_tuned
from emu.collectives.rules.lookup import Lookup, look_up
from emu.collectives.rules.model import RELEASES, Finding, Rules, RulesError, dialect_named
from emu.collectives.rules.parser import parse
from emu.collectives.rules.writer import format_rules, losses
from emu.formats.text import read_text, source_name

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
    """With further findings, on what is lost when the rules are written in `dialect`."""
    return attrs.evolve(file, findings=(*file.findings, *_digest(losses(file.rules, dialect))))


def _as_saved(source: PathLike) -> str | None:
    """The bytes that Open MPI would meet, one character each. A pipe cannot be read twice."""
    with contextlib.suppress(OSError):
        if source != "-" and Path(source).is_file():
            return Path(source).read_bytes().decode("latin-1")
    return None


def _examine(text: str, saved: str, dialect: str | None, source: str) -> RulesFile:
    refuse_tuned(text, source)
    if dialect is None:
        reading = meant = detect(text, source)
    else:
        reading = meant = parse(text, dialect_named(dialect), source)
        with contextlib.suppress(RulesError):
            meant = detect(text)
    fates = {}
    for release in RELEASES:
        fates[release.name] = clean = fate(text, release, meant.rules, reading.findings)
        if saved != text and (outcome := fate(saved, release, meant.rules, reading.findings).outcome) != clean.outcome:
            cause = f"Open MPI {release.name} {outcome} the file as it is saved; it needs ASCII with LF line ends"
            fates[release.name] = Fate(outcome, (*clean.findings, Finding("saved-form", None, cause)))
    findings = [*reading.findings, *advice(reading.rules), *(each for it in fates.values() for each in it.findings)]
    outcomes = {name: each.outcome for name, each in fates.items()}
    return RulesFile(reading.rules, reading.dialect.name, _digest(findings), outcomes)


def _digest(findings: Iterable[Finding]) -> tuple[Finding, ...]:
    """In line order, with a flood of one kind cut short."""
    seen: collections.Counter[str] = collections.Counter()
    kept = []
    for finding in sorted(findings, key=lambda each: each.line or 0):
        seen[finding.kind] += 1
        if seen[finding.kind] <= _MOST_OF_A_KIND:
            kept.append(finding)
    floods = ((kind, count - _MOST_OF_A_KIND) for kind, count in seen.items() if count > _MOST_OF_A_KIND)
    return (*kept, *(Finding(kind, None, f"and {more:,} more of this kind") for kind, more in floods))
