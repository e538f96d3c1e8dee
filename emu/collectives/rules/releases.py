"""What each release of Open MPI would do with a file."""

import itertools
from collections.abc import Iterator, Sequence
from typing import Literal

import attrs

from emu.base.text import counted
from emu.collectives.names import GLOBAL, obstacle
from emu.collectives.rules.advice import live_rules
from emu.collectives.rules.dialects import V4, Dialect
from emu.collectives.rules.model import Finding, Rules, RulesError
from emu.collectives.rules.parser import Reading, parse


@attrs.frozen
class Fate:
    """What one release does with a file: the worst outcome, and all that it gets wrong."""

    outcome: Literal["reads", "misreads", "rejects", "crashes"]
    findings: tuple[Finding, ...]


def fate(text: str, release: Dialect, meant: Rules, told: Sequence[Finding]) -> Fate:
    """`told` is what the user hears anyway, and need not hear again."""
    who = f"Open MPI {release.name}"
    try:
        reading = parse(text, release)
    except RulesError as error:
        cause = f"{who} rejects the whole file and uses its defaults: {error.cause}"
        return Fate("rejects", (Finding("rejected", error.line, cause),))
    misread = _misread(reading, meant, told, who)
    findings = [*filter(None, [misread]), *(_faults_of_v4(reading.rules) if release == V4 else ())]
    if any(finding.kind == "crash" for finding in findings):
        return Fate("crashes", tuple(findings))
    return Fate("misreads" if misread else "reads", tuple(findings))


def _misread(reading: Reading, meant: Rules, told: Sequence[Finding], who: str) -> Finding | None:
    taken, wanted = list(reading.rules), list(meant)
    pairs = itertools.zip_longest(taken, wanted)
    changed = next((right or got for got, right in pairs if not (got and right and got.dumped == right.dumped)), None)
    cause = f"{who} misreads the file in silence"
    if changed and len(taken) != len(wanted):
        cause += f", and finds {counted(len(taken), 'rule')} instead of {len(wanted)}"
    if first := next(iter(reading.misreads), None):
        return Finding("misread", first.line, cause if first in told else f"{cause}: {first.text}")
    return Finding("misread", changed.line, f"{cause}, from here on") if changed else None


def _faults_of_v4(rules: Rules) -> Iterator[Finding]:
    live = live_rules(rules)
    for rule in live:
        is_global_allreduce = (rule.collective, rule.level) == ("allreduce", GLOBAL)
        if is_global_allreduce and rule.component != "han" and not obstacle(rule.component, "allreduce", GLOBAL):
            cause = f"Open MPI 4.1 crashes at the first allreduce for which this rule picks {rule.component}"
            yield Finding("crash", rule.line, cause)
    if below := [rule.line for rule in live if rule.level != GLOBAL]:
        cause = f"Open MPI 4.1 uses no rule below {GLOBAL}, and this file has {len(below):,}"
        yield Finding("no-effect", min(below), cause)
