"""The terminal summary of one run. Its facts also appear on the run's page and in a notebook."""

from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

from emu.base.text import counted, duration, first_few
from emu.formats.folder import PROCEDURE_FILE
from emu.report.facts import cable_tables, describe_fabric, print_cable_tables, starting_facts, verdict_facts
from emu.report.terminal import Fact, Table, labelled, print_facts, print_line, print_verdict
from emu.routing.departures import departures
from emu.scenario.result import Result

if TYPE_CHECKING:
    from emu.judge.recovery import Recovery
    from emu.scenario.what_if import WhatIf

_MOST_LISTED = 8


def print_run(result: Result, folder: str | None = None) -> None:
    print_facts([*run_facts(result), *labelled("Files", [folder] if folder else [])])
    if folder and result.what_if and result.what_if.steps:
        print_line(f"{Path(folder, PROCEDURE_FILE)} says how OpenSM loads the steps.")
    if tables := odd_cables(result):
        print_cable_tables(tables)
        print_line()
    # The last line of a routing error is part of the conclusion.
    for line in str(result.routing_error).split("\n")[:-1] if result.routing_error else result.verdict.causes:
        print_line(line)
    print_verdict(result.conclusion, is_all_well(result))


def is_all_well(result: Result) -> bool:
    """Whether the conclusion is shown in green."""
    return result.sound and not result.hosts_out_of_reach


def odd_cables(result: Result) -> dict[str, Table]:
    return cable_tables(result.verdict.fabric, result.verdict.slow_links, departures(result.routing))


def run_facts(result: Result) -> Iterator[Fact]:
    statistics = result.statistics
    if result.what_if is not None:
        yield from starting_facts(result.what_if.before)
    yield "Fabric", describe_fabric(result.fabric) + (" (partial)" if result.partial else "")
    smps = f"{counted(statistics.smps_sent, 'SMP')} ({statistics.smps_retried:,} retried)"
    yield "Sweep", f"{smps} in {duration(statistics.time_ns)} of virtual time, seed {result.seed}"
    yield "Manager", result.manager
    if result.engine != result.manager:
        yield "Engine", result.engine
    if result.routing is not None:
        yield from labelled("", result.routing.notes)
    if result.routing is not None or result.routing_error is None:
        yield from verdict_facts(result.verdict)
    if result.what_if is not None:
        yield from _what_if_facts(result, result.what_if)
    yield "Digests", f"routes {result.routes_digest[:16]}, trace {statistics.trace_digest[:16]}"


def _what_if_facts(result: Result, what_if: "WhatIf") -> Iterator[Fact]:
    before = what_if.before
    yield from labelled("Drained", what_if.drained)
    yield from labelled("Cut", what_if.cut)
    yield from labelled("Failed", what_if.failed)
    if what_if.standby:
        yield "Standby", f"a standby at {what_if.standby} took over, in the piece with the most hosts"
    if what_if.steps:
        yield "Steps", f"{len(what_if.steps) - 1:,}"
    if what_if.recovery is not None:
        block = "table block" if before.adaptive_switches or result.verdict.adaptive_switches else "LFT block"
        yield from labelled("Recovery", _recovery_lines(what_if.recovery, block))
    yield "", f"busiest link: {before.max_channel_routes:,} routes before, {result.verdict.max_channel_routes:,} now"
    lists = (f"{counted(len(lost), noun)}: {first_few(lost, _MOST_LISTED)}" for noun, lost in what_if.cut_off.items())
    yield from labelled("Cut off", lists)
    yield "Moved", f"the paths of {counted(what_if.moved_pair_count, 'host pair')}"
    shown = what_if.moved_pairs[:_MOST_LISTED]
    yield from labelled("", (" -> ".join(map(before.fabric.label, pair)) for pair in shown))
    if what_if.moved_pair_count > len(shown):
        listed = "them" if len(what_if.moved_pairs) == what_if.moved_pair_count else "up to --max-moved-pairs"
        yield "", f"and {what_if.moved_pair_count - len(shown):,} more; --json lists {listed}"


def _recovery_lines(recovery: "Recovery", block: str) -> Iterator[str]:
    sent = f"{counted(recovery.smps, 'SMP')}, {counted(recovery.blocks_sent, block)}"
    yield f"{duration(recovery.time_ns)}, {sent}, {counted(recovery.entries_changed, 'entry', 'entries')} changed"
    kinds = {"a forwarding loop": recovery.forwarding_loop, "a credit loop": recovery.credit_loop}
    yield f"the half-programmed tables held {' and '.join(kind for kind in kinds if kinds[kind]) or 'no loop'}"
    for loop in recovery.loops[:_MOST_LISTED]:
        lid = "" if loop.lid is None else f" {'of' if loop.kind == 'forwarding' else 'closed by'} LID {loop.lid}"
        switches = first_few(loop.switches, _MOST_LISTED)
        time = f", for {duration(loop.duration_ns)}" * bool(loop.duration_ns)
        yield f"a {loop.kind} loop{lid} through {switches}{time}"
    if recovery.routes_cleared:
        yield "some routes were cleared for one round, as no other order was free of credit loops"
