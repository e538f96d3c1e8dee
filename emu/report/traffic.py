"""The summary of a traffic run."""

from collections.abc import Iterator, Sequence

from emu.base.text import counted, duration, qualified
from emu.jobs.traffic import PatternRun
from emu.report.job import bottleneck_text, change, failure_facts, print_rails, print_start
from emu.report.terminal import print_facts, print_line, print_table, print_verdict
from emu.scenario.traffic.result import JobResult, TrafficResult


def print_traffic(run: PatternRun) -> None:
    traffic, what_if = run.traffic, run.what_if
    before = what_if.before if what_if else None
    print_start(what_if)
    if what_if and what_if.job_failure and not traffic.sent:  # only the run before the failure has figures to show
        traffic, before = what_if.before, None
        facts = [*failure_facts(what_if), ("Job", "FAILED; the figures below are from before the loss")]
    else:
        facts = list(failure_facts(what_if) if what_if else ())
    facts += _facts(traffic, run.engine, before)
    print_facts([*facts, ("Trace", f"{run.trace_digest} (seed {run.seed})")])
    _print_jobs(traffic.jobs, before.jobs if before else None)
    print_rails(traffic.rails, before.rails if before else None)
    if traffic.busiest_links:
        print_line()
        columns = 4 if traffic.model == "flow" else 5
        rows = [
            [load.link, load.packets, load.bytes, round(100 * load.utilization), duration(load.wait_ns)][:columns]
            for load in traffic.busiest_links
        ]
        print_table(["Busiest links", "Packets", "Bytes", "Busy %", "Waited for credits"][:columns], rows)
    print_line()
    print_verdict(qualified(_finding(run), run.caveat), run.sound and not (what_if and what_if.other_hosts_cut_off))


def _print_jobs(jobs: Sequence[JobResult], before: Sequence[JobResult] | None) -> None:
    """Nothing, unless there are several."""
    if len(jobs) < 2:
        return
    rows: list[list[object]] = []
    for number, job in enumerate(jobs):
        ending = "FAILED" if job.failure or job.failed else duration(job.time_ns)
        rows.append([number + 1, job.hosts, "-" if job.sl is None else job.sl, job.throughput_gbps, ending])
        if before:
            rows[-1] += [before[number].throughput_gbps, change(before[number].throughput_gbps, job.throughput_gbps)]
    print_line()
    print_table(["Job", "Hosts", "SL", "Gbit/s while all ran", "Done in", *["Before", "Change"] * bool(before)], rows)


def _finding(run: PatternRun) -> str:
    what_if = run.what_if
    if not run.sound:
        earlier = [f"before the failure, {problem}" for problem in what_if.before.problems] if what_if else []
        return (
            f"Unsound: {'; '.join([*(what_if.starting_problems if what_if else ()), *earlier, *run.traffic.problems])}."
        )
    if not run.traffic.pairs:
        return "Nothing was sent: the partitions let no pair of this pattern talk."
    if what_if and (others := what_if.other_hosts_cut_off):
        subject = "The job" if len(run.traffic.jobs) == 1 else "The jobs"
        return f"{subject} ran, but the loss cuts off {counted(len(others), 'other host')}."
    if run.traffic.model == "flow":
        return "Sound: every pair has a path, with no credit loop. The throughput is an upper bound."
    return "Sound: every message arrived once, whole and in order."


def _facts(traffic: TrafficResult, engine: str, before: TrafficResult | None) -> Iterator[tuple[str, str]]:
    among = f"{counted(traffic.pairs, 'pair')} of {counted(traffic.hosts, 'host')}"
    yield "Pattern", f"{traffic.pattern} between {among}, routed by {engine}"
    if traffic.pairs_left_out:
        yield "", f"left out {counted(traffic.pairs_left_out, 'pair')} that the partitions do not let talk"
    if traffic.model == "flow":
        yield "Model", "flows at max-min fair rates: an upper bound, as no flow is blocked behind another"
        if traffic.flow_gbps:
            yield (
                "Pairs' rates",
                ", ".join(f"{name} {rate:,.3g}" for name, rate in traffic.flow_gbps.items()) + " Gbit/s",
            )
    else:
        sent = f"{traffic.sent:,} sent, of {counted(traffic.message_bytes, 'byte')}"
        yield "Messages", f"{sent}; {traffic.delivered:,} delivered, {traffic.failed:,} failed"
        hops = counted(traffic.packet_hops, "hop")
        yield "Packets", f"{hops}; {traffic.discards:,} dropped, {traffic.retransmits:,} retransmitted"
    if before is None:
        yield "Throughput", _throughput(traffic)
        yield "Bottleneck", bottleneck_text(traffic.bottleneck)
    else:
        yield "Throughput", f"before: {_throughput(before)}"
        yield "", f"after:  {_throughput(traffic)} ({change(before.throughput_gbps, traffic.throughput_gbps)})"
        yield "Bottleneck", f"before: {bottleneck_text(before.bottleneck)}"
        yield "", f"after:  {bottleneck_text(traffic.bottleneck)}"
    if traffic.latency_ns:
        yield "Latency", ", ".join(f"{name} {duration(time_ns)}" for name, time_ns in traffic.latency_ns.items())
    if traffic.deadlocks:
        first = traffic.deadlocks[0]
        yield (
            "Deadlocks",
            f"{len(traffic.deadlocks):,}; in the first, at {duration(first.time_ns)}, each link waited for the next:",
        )
        yield from (("", link.label) for link in first.links)


def _throughput(traffic: TrafficResult) -> str:
    share = f"{traffic.link_rate_share:.1%} of the link rate"
    return f"{traffic.throughput_gbps:,.1f} Gbit/s in all, {share}, for {duration(traffic.time_ns)}"
