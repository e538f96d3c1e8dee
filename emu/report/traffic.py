"""The terminal summaries of `emu traffic` and `emu collective`, with what a failure did to the job."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any

from emu.base.text import counted, duration, first_few, qualified
from emu.collectives.names import GLOBAL, INTER_NODE, INTRA_NODE
from emu.report.facts import starting_facts
from emu.report.terminal import Fact, labelled, print_facts, print_line, print_section, print_table, print_verdict

if TYPE_CHECKING:  # neither command loads the other's code
    from emu.collectives.job import CollectiveReport
    from emu.collectives.result import Measurement
    from emu.jobs.traffic import PatternRun
    from emu.jobs.what_if import JobWhatIf
    from emu.scenario.traffic.result import Bottleneck, JobResult, RailLoad, TrafficResult

_MOST_RAILS = 16


def print_traffic(run: PatternRun) -> None:
    traffic = run.traffic
    before = None
    facts: list[Fact] = []
    if what_if := run.what_if:
        _print_unsound_start(what_if)
        facts += _failure_facts(what_if)
        if what_if.job_failure and not traffic.sent:
            facts.append(("Job", "FAILED; the figures below are from before the loss"))
            traffic = what_if.before
        else:
            before = what_if.before
    facts += _traffic_facts(traffic, run.engine, before)
    print_facts([*facts, ("Trace", f"{run.trace_digest} (seed {run.seed})")])
    if len(traffic.jobs) > 1:
        _print_jobs(traffic.jobs, before.jobs if before else None)
    _print_rails(traffic.rails, before.rails if before else None)
    columns = 4 if traffic.model == "flow" else 5  # flows wait for no credits
    links = [
        [load.link, load.packets, load.bytes, round(100 * load.utilization), duration(load.wait_ns)][:columns]
        for load in traffic.busiest_links
    ]
    print_section(["Busiest links", "Packets", "Bytes", "Busy %", "Waited for credits"][:columns], links)
    print_line()
    is_all_well = run.sound and not (what_if and what_if.other_hosts_cut_off)
    print_verdict(qualified(_traffic_conclusion(run), run.caveat), is_all_well)


def _traffic_facts(traffic: TrafficResult, engine: str, before: TrafficResult | None) -> Iterator[Fact]:
    among = f"{counted(traffic.pairs, 'pair')} of {counted(traffic.hosts, 'host')}"
    yield "Pattern", f"{traffic.pattern} between {among}, routed by {engine}"
    if traffic.pairs_left_out:
        yield "", f"left out {counted(traffic.pairs_left_out, 'pair')} that the partitions do not let talk"
    if traffic.model == "flow":
        yield "Model", "flows at max-min fair rates: an upper bound, as no flow is blocked behind another"
        if rates := [f"{name} {gbps:,.3g}" for name, gbps in (traffic.flow_gbps or {}).items()]:
            yield "Pairs' rates", f"{', '.join(rates)} Gbit/s"
    else:
        sent = f"{traffic.sent:,} sent, of {counted(traffic.message_bytes, 'byte')}"
        yield "Messages", f"{sent}; {traffic.delivered:,} delivered, {traffic.failed:,} failed"
        hops = counted(traffic.packet_hops, "hop")
        yield "Packets", f"{hops}; {traffic.discards:,} dropped, {traffic.retransmits:,} retransmitted"
    if before is None:
        yield "Throughput", _throughput(traffic)
        yield "Bottleneck", _bottleneck(traffic.bottleneck)
    else:
        change = _change(before.throughput_gbps, traffic.throughput_gbps)
        yield from _compared("Throughput", _throughput(before), f"{_throughput(traffic)} ({change})")
        yield from _compared("Bottleneck", _bottleneck(before.bottleneck), _bottleneck(traffic.bottleneck))
    if traffic.latency_ns:
        yield "Latency", ", ".join(f"{name} {duration(time_ns)}" for name, time_ns in traffic.latency_ns.items())
    if traffic.deadlocks:
        first = traffic.deadlocks[0]
        count = (
            f"{len(traffic.deadlocks):,}; in the first, at {duration(first.time_ns)}, each link waited for the next:"
        )
        yield from labelled("Deadlocks", [count, *(link.label for link in first.links)])


def _throughput(traffic: TrafficResult) -> str:
    share = f"{traffic.link_rate_share:.1%} of the link rate"
    return f"{traffic.throughput_gbps:,.1f} Gbit/s in all, {share}, for {duration(traffic.time_ns)}"


def _print_jobs(jobs: Sequence[JobResult], before: Sequence[JobResult] | None) -> None:
    header = ["Job", "Hosts", "SL", "Gbit/s while all ran", "Done in"]
    rows: list[list[object]] = []
    for number, job in enumerate(jobs, 1):
        ending = "FAILED" if job.failure or job.failed else duration(job.time_ns)
        rows.append([number, job.hosts, job.sl, job.throughput_gbps, ending])
    if before:
        header += ["Before", "Change"]
        for row, old, new in zip(rows, before, jobs, strict=False):
            row += [old.throughput_gbps, _change(old.throughput_gbps, new.throughput_gbps)]
    print_section(header, rows)


def _traffic_conclusion(run: PatternRun) -> str:
    what_if = run.what_if
    if not run.sound:
        problems = list(what_if.starting_problems) if what_if else []
        problems += [f"before the failure, {problem}" for problem in what_if.before.problems] if what_if else []
        return f"Unsound: {'; '.join([*problems, *run.traffic.problems])}."
    if not run.traffic.pairs:
        return "Nothing was sent: the partitions let no pair of this pattern talk."
    if what_if and (others := what_if.other_hosts_cut_off):
        subject = "The job" if len(run.traffic.jobs) == 1 else "The jobs"
        return f"{subject} ran, but the loss cuts off {counted(len(others), 'other host')}."
    if run.traffic.model == "flow":
        return "Sound: every pair has a path, with no credit loop. The throughput is an upper bound."
    return "Sound: every message arrived once, whole and in order."


def print_collective(report: CollectiveReport) -> None:
    runs = report.runs
    runs_before: tuple[Measurement, ...] = ()
    facts = [(report.collective, f"{counted(report.ranks, 'rank')} on {counted(report.hosts, 'host')}")]
    if what_if := report.what_if:
        _print_unsound_start(what_if)
        facts += _failure_facts(what_if)
        if what_if.job_failure:
            facts.append(("Job", "FAILED; the figures are from before the loss"))
            runs = what_if.before.runs
        else:
            runs_before = what_if.before.runs
    last = runs[-1]
    before = runs_before[len(runs) - 1] if len(runs_before) >= len(runs) else None
    if len(runs) > 1:
        _print_runs(runs, runs_before)
    else:
        print_table(["level", "step", "ranks", "bytes", "component", "algorithm", "chosen by"], last.choices)
        if last.time_ns is not None:
            traffic = f"{counted(last.fabric_messages or 0, 'message')}, {counted(last.fabric_bytes or 0, 'byte')}"
            facts += [("between hosts", traffic), ("virtual time", duration(last.time_ns))]
    if before and before.time_ns and last.time_ns:
        label = "last run's bandwidth" if len(runs) > 1 else "bandwidth"
        change = _change(before.throughput_gbps or 0, last.throughput_gbps or 0)
        facts += _compared(label, _bandwidth(before), f"{_bandwidth(last)} ({change})")
        facts += _compared("bottleneck", _bottleneck(before.bottleneck), _bottleneck(last.bottleneck))
    _print_rails(last.rails, before.rails if before else None)
    print_line()
    print_facts(facts)
    is_all_well = report.sound and not (what_if and what_if.other_hosts_cut_off)
    print_verdict(qualified(_collective_conclusion(report), report.caveat), is_all_well)


def _bandwidth(run: Measurement) -> str:
    return f"{run.throughput_gbps:,.1f} Gbit/s in all, for {duration(run.time_ns or 0)}"


def _print_runs(runs: Sequence[Measurement], runs_before: Sequence[Measurement]) -> None:
    rows = []
    for run, before in zip(runs, itertools.chain(runs_before, itertools.repeat(None)), strict=False):
        timed = [before, run] if runs_before else [run]
        times_us = [None if each is None or each.time_ns is None else each.time_ns / 1000 for each in timed]
        levels = [run.components.get(level) for level in (INTER_NODE, INTRA_NODE)]
        top = run.choices[0]
        rows.append(
            [run.message_bytes, run.components[GLOBAL], top.algorithm, *levels, *times_us, run.correct, top.reason]
        )
    times = ["before, us", "after, us"] if runs_before else ["time, us"]
    print_table(["bytes", "component", "algorithm", INTER_NODE, INTRA_NODE, *times, "correct", "chosen by"], rows)


def _collective_conclusion(report: CollectiveReport) -> str:
    what_if = report.what_if
    claim = "no rank leaves before a late one comes" if report.collective == "barrier" else "the result equals numpy's"
    if report.sound and what_if and (others := what_if.other_hosts_cut_off):
        return f"correct: {claim}, but the loss cuts off {counted(len(others), 'other host')}"
    if report.sound:
        return f"correct: {claim}"
    problems = list(what_if.problems) if what_if else []
    if not report.correct:
        runs = (*what_if.before.runs, *report.runs) if what_if else report.runs
        problems.append(next((run.error for run in runs if run.error), f"wrong: failed the check that {claim}"))
    return "; ".join(dict.fromkeys(problems))


def _print_unsound_start(what_if: JobWhatIf[Any]) -> None:
    if facts := starting_facts(what_if.starting_verdict):
        print_facts(facts)
        print_line()


def _failure_facts(what_if: JobWhatIf[Any]) -> Iterator[Fact]:
    if what_if.failed:
        yield "Failed", first_few(what_if.failed)
    if what_if.cut:
        yield "Cut", first_few(what_if.cut)
    cut_off = {"of the job": what_if.hosts_cut_off, "outside the job": what_if.other_hosts_cut_off}
    lists = (f"{counted(len(lost), 'host')} {whose}: {first_few(lost)}" for whose, lost in cut_off.items() if lost)
    yield from labelled("Cut off", lists)


def _print_rails(rails: Sequence[RailLoad], before: Sequence[RailLoad] | None) -> None:
    """Print the throughput of each rail, if there are several."""
    rows: list[list[object]] = []
    now_gbps = {load.rail: load.throughput_gbps for load in rails}
    for load in rails if before is None else before:
        rows.append([load.rail or "others", load.hosts, load.throughput_gbps])
        if before is not None:
            gbps = now_gbps.get(load.rail, 0.0)
            rows[-1] += [gbps, _change(load.throughput_gbps, gbps)]
    if len(rows) > 1:
        figures = ["Gbit/s"] if before is None else ["Gbit/s before", "Gbit/s after", "Change"]
        print_section(["Rail", "Hosts", *figures], rows, most=_MOST_RAILS)


def _bottleneck(bottleneck: Bottleneck | None) -> str:
    if bottleneck is None:
        return "none, as nothing crossed the fabric"
    link = f"{bottleneck.link}, {bottleneck.utilization:.0%} busy"
    return link if bottleneck.between_switches else f"none between switches; the busiest link of a host is {link}"


def _compared(label: str, before: str, after: str) -> list[Fact]:
    return labelled(label, [f"before: {before}", f"after:  {after}"])


def _change(before: float, after: float) -> str:
    return f"{round(after / before - 1, 3):+z.1%}" if before else "-"
