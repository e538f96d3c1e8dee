"""The terminal summary of one run."""

from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

from emu.base.text import counted, duration, first_few
from emu.formats.run_folder import PROCEDURE_FILE
from emu.report.fabric import cable_listings, describe_fabric, print_listings
from emu.report.terminal import labelled, print_facts, print_line, print_verdict
from emu.report.verdict import starting_facts, verdict_facts
from emu.scenario.result import Result

if TYPE_CHECKING:
    from emu.scenario.what_if import WhatIf
    from emu.verify.transition import TransientLoop

_MOST_LISTED = 8


def print_run(result: Result, folder: str | None = None) -> None:
    print_facts([*run_facts(result), *([("Files", folder)] if folder else [])])
    if folder and result.what_if and result.what_if.steps:
        print_line(f"{Path(folder, PROCEDURE_FILE)} says how OpenSM loads the steps.")
    if listings := cable_listings(result.verdict, result.routing):
        print_listings(listings)
        print_line()
    for line in str(result.routing_error).split("\n")[:-1] if result.routing_error else result.verdict.causes:
        print_line(line)
    print_verdict(result.conclusion, is_all_well(result))


def is_all_well(result: Result) -> bool:
    """Whether the conclusion is shown in green."""
    return result.sound and not result.hosts_out_of_reach


def run_facts(result: Result) -> Iterator[tuple[str, str]]:
    statistics = result.statistics
    if result.what_if is not None:
        yield from starting_facts(result.what_if.before)
    yield "Fabric", describe_fabric(result.fabric) + " (partial)" * result.partial
    yield (
        "Sweep",
        f"{counted(statistics.smps_sent, 'SMP')} ({statistics.smps_retried:,} retried)"
        f" in {duration(statistics.time_ns)} of virtual time, seed {result.seed}",
    )
    yield "Manager", result.manager
    if result.engine != result.manager:
        yield "Engine", result.engine
    yield from (("", note) for note in (result.routing.notes if result.routing else ()))
    if result.routing is not None or result.routing_error is None:
        yield from verdict_facts(result.verdict.fabric, result.verdict)
    if result.what_if is not None:
        yield from _what_if_facts(result, result.what_if)
    yield "Digests", f"routes {result.routes_digest[:16]}, trace {statistics.trace_digest[:16]}"


def what_changed(what_if: "WhatIf") -> str:
    """`spine-1 failed, and leaf-0:5 <-> spine-0:1 cut`."""
    lists = {"drained": what_if.drained, "failed": what_if.failed, "cut": what_if.cut}
    return ", and ".join(f"{first_few(names)} {verb}" for verb, names in lists.items() if names)


def _loop_text(loop: "TransientLoop") -> str:
    lid = "" if loop.lid is None else f" {'of' if loop.kind == 'forwarding' else 'closed by'} LID {loop.lid}"
    return f"a {loop.kind} loop{lid} through {first_few(loop.switches, _MOST_LISTED)}, for {duration(loop.duration_ns)}"


def _what_if_facts(result: Result, what_if: "WhatIf") -> Iterator[tuple[str, str]]:
    for verb, names in (("Drained", what_if.drained), ("Cut", what_if.cut), ("Failed", what_if.failed)):
        yield from ((verb * (at == 0), name) for at, name in enumerate(names))
    if what_if.standby:
        yield "Standby", f"a standby at {what_if.standby} took over, in the piece with the most hosts"
    if what_if.steps:
        yield "Steps", f"{len(what_if.steps) - 1:,}"
    if (recovery := what_if.recovery) is not None:
        block = "table block" if what_if.before.adaptive_switches or result.verdict.adaptive_switches else "LFT block"
        work = (counted(recovery.smps, "SMP"), counted(recovery.blocks_sent, block))
        changed = counted(recovery.entries_changed, "entry", "entries")
        yield "Recovery", f"{duration(recovery.time_ns)}, {', '.join(work)}, {changed} changed"
        loops = ["a forwarding loop"] * recovery.forwarding_loop + ["a credit loop"] * recovery.credit_loop
        yield "", f"the half-programmed tables held {' and '.join(loops) or 'no loop'}"
        yield from (("", _loop_text(loop)) for loop in recovery.loops[:_MOST_LISTED])
        if recovery.routes_cleared:
            yield "", "some routes were cleared for one round, as no other order was free of credit loops"
    yield (
        "",
        f"busiest link: {what_if.before.max_channel_routes:,} routes before, {result.verdict.max_channel_routes:,} now",
    )
    lists = (f"{counted(len(lost), noun)}: {first_few(lost, _MOST_LISTED)}" for noun, lost in what_if.cut_off.items())
    yield from labelled("Cut off", lists)
    yield "Moved", f"the paths of {counted(what_if.moved_pair_count, 'host pair')}"
    label, shown = what_if.before.fabric.label, what_if.moved_pairs[:_MOST_LISTED]
    yield from (("", f"{label(source)} -> {label(destination)}") for source, destination in shown)
    if what_if.moved_pair_count > len(shown):
        listed = "them" if len(what_if.moved_pairs) == what_if.moved_pair_count else "up to --max-moved-pairs"
        yield "", f"and {what_if.moved_pair_count - len(shown):,} more; --json lists {listed}"
