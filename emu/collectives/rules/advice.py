"""Warnings about rules that were read without an error, and about what each release of Open MPI does with them."""

import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import Literal, NamedTuple, TypeVar

from emu.base.text import counted
from emu.collectives.names import FALLBACK_COMPONENT, GLOBAL, HAN_ALGORITHMS, obstacle
from emu.collectives.rules.model import (
    MAX_INT32,
    V4,
    CollectiveBlock,
    Configuration,
    Dialect,
    Entry,
    Finding,
    LevelBlock,
    Rule,
    Rules,
    RulesError,
)
from emu.collectives.rules.parser import Reading, parse

Block = TypeVar("Block", CollectiveBlock, LevelBlock)
Ranged = TypeVar("Ranged", Configuration, Entry)
"""An item that applies from some size upwards. A function `start` gives that size."""

_IMPLEMENTED = (*HAN_ALGORITHMS, "allgatherv")
_MAX_MESSAGE_BYTES = (1 << 63) - 1


def check_rules(rules: Rules) -> list[Finding]:
    """The findings that hold in every release."""
    findings = list(_structure_findings(rules))
    findings += (finding for rule in rules for finding in _rule_findings(rule))
    live_rules(rules, findings)
    return findings


def live_rules(rules: Rules, findings: list[Finding]) -> list[Rule]:
    """The rules that a look-up can reach. Each block or entry that a later one overrides is added to `findings`."""
    return [
        Rule.of(block, level, configuration, entry)
        for block in _last_of_each(rules.blocks, lambda each: each.collective, findings)
        for level in _last_of_each(block.levels, lambda each: each.level, findings)
        for configuration in _not_hidden(level.configurations, lambda each: each.ranks, "configuration", findings)
        for entry in _not_hidden(configuration.entries, lambda each: each.message_bytes, "entry", findings)
    ]


def _structure_findings(rules: Rules) -> Iterator[Finding]:
    for block in rules.blocks:
        if block.collective not in _IMPLEMENTED:
            cause = f"HAN has no {block.collective} in 4.1 or 5.0, so these rules are never used"
            yield Finding("unimplemented-collective", block.line, cause)
        for level in block.levels:
            yield from _unsorted(level.configurations, lambda each: each.ranks, "unsorted-configs", "communicator size")
            for configuration in level.configurations:
                entries = configuration.entries
                yield from _unsorted(entries, lambda each: each.message_bytes, "unsorted-sizes", "message size")


def _unsorted(items: Sequence[Ranged], start: Callable[[Ranged], int], kind: str, what: str) -> Iterator[Finding]:
    for before, item in itertools.pairwise(items):
        if start(item) < start(before):
            yield Finding(kind, item.line, f"{what} {start(item)} comes after {start(before)}, and nothing sorts them")


def _rule_findings(rule: Rule) -> Iterator[Finding]:
    if reason := obstacle(rule.component, rule.collective, rule.level):
        kind = "han-below-global" if rule.component == "han" else "unusable-component"
        yield Finding(kind, rule.line, f"{reason}, so these calls go to {FALLBACK_COMPONENT}")
    if rule.collective == "barrier" and rule.message_bytes:
        yield Finding("never-wins", rule.line, "this entry can never win: a barrier has 0 bytes")
    elif rule.message_bytes > _MAX_MESSAGE_BYTES:
        yield Finding("never-wins", rule.line, f"this entry can never win: no message has {rule.message_bytes} bytes")
    elif rule.message_bytes > MAX_INT32:
        cause = f"Open MPI's dump cuts {rule.message_bytes} to 32 bits, though its look-up uses all 64"
        yield Finding("dump-cuts-size", rule.line, cause)


def _last_of_each(blocks: Sequence[Block], name: Callable[[Block], str], findings: list[Finding]) -> list[Block]:
    last = {name(block): block for block in blocks}
    for block in blocks:
        if (winner := last[name(block)]) is not block:
            cause = f"this block for {name(block)} can never win: the one at line {winner.line} replaces it whole"
            findings.append(Finding("never-wins", block.line, cause))
    return list(last.values())


def _not_hidden(
    items: Sequence[Ranged], start: Callable[[Ranged], int], what: str, findings: list[Finding]
) -> list[Ranged]:
    live: list[Ranged] = []
    for item in reversed(items):
        if live and start(live[-1]) <= start(item):
            cause = f"this {what} can never win: the later one at line {live[-1].line} matches whenever it does"
            findings.append(Finding("never-wins", item.line, cause))
        else:
            live.append(item)
    return live[::-1]


class ReleaseBehaviour(NamedTuple):
    """What one release does with a file: the worst outcome, and all that it gets wrong."""

    outcome: Literal["reads", "misreads", "rejects", "crashes"]
    findings: list[Finding]


def behaviour_of(release: Dialect, text: str, meant: Rules, reported: Sequence[Finding]) -> ReleaseBehaviour:
    """Read `text` as a release does, and compare the result with the rules that its author `meant`.

    The text of a finding that is in `reported` is not repeated.
    """
    try:
        reading = parse(text, release)
    except RulesError as error:
        cause = f"Open MPI {release.name} rejects the whole file and uses its defaults: {error.cause}"
        return ReleaseBehaviour("rejects", [Finding("rejected", error.line, cause)])
    misread = _first_misread(reading, meant, reported)
    findings = [misread] if misread else []
    if release == V4:
        findings += _bugs_of_v4(reading.rules)
    if any(finding.kind == "crash" for finding in findings):
        return ReleaseBehaviour("crashes", findings)
    return ReleaseBehaviour("misreads" if misread else "reads", findings)


def _first_misread(reading: Reading, meant: Rules, reported: Sequence[Finding]) -> Finding | None:
    taken = list(reading.rules)
    wanted = list(meant)
    differing = (
        wanted_rule or taken_rule
        for taken_rule, wanted_rule in itertools.zip_longest(taken, wanted)
        if not (taken_rule and wanted_rule and taken_rule.dumped == wanted_rule.dumped)
    )
    changed = next(differing, None)
    cause = f"Open MPI {reading.dialect.name} misreads the file in silence"
    if len(taken) != len(wanted):
        cause += f", and finds {counted(len(taken), 'rule')} instead of {len(wanted)}"
    if reading.misreads:
        first = reading.misreads[0]
        return Finding("misread", first.line, cause if first in reported else f"{cause}: {first.text}")
    return Finding("misread", changed.line, f"{cause}, from here on") if changed else None


def _bugs_of_v4(rules: Rules) -> Iterator[Finding]:
    live = live_rules(rules, [])
    for rule in live:
        is_global_allreduce = (rule.collective, rule.level) == ("allreduce", GLOBAL)
        if is_global_allreduce and rule.component != "han" and not obstacle(rule.component, "allreduce", GLOBAL):
            cause = f"Open MPI 4.1 crashes at the first allreduce for which this rule picks {rule.component}"
            yield Finding("crash", rule.line, cause)
    if below := [rule.line for rule in live if rule.level != GLOBAL]:
        cause = f"Open MPI 4.1 uses no rule below {GLOBAL}, and this file has {len(below):,}"
        yield Finding("no-effect", min(below), cause)
