"""The summary of a traffic run."""

from collections.abc import Iterator

from emu.base.text import counted, duration
from emu.jobs.traffic import PatternRun
from emu.report.terminal import print_facts, print_line, print_table, print_verdict
from emu.scenario.traffic.result import TrafficResult


def print_traffic(run: PatternRun) -> None:
    traffic = run.traffic
    print_facts([*_facts(traffic, run.engine), ("Trace", f"{run.trace_digest} (seed {run.seed})")])
    if traffic.busiest_links:
        print_line()
        print_table(
            ["Busiest links", "Packets", "Bytes", "Busy %", "Waited for credits"],
            [
                [load.link, load.packets, load.bytes, round(100 * load.utilization), duration(load.wait_ns)]
                for load in traffic.busiest_links
            ],
        )
    print_line()
    if traffic.sound:
        print_verdict("Sound: every message arrived once, whole and in order.", True)
    else:
        print_verdict(f"Unsound: {'; '.join(traffic.problems)}.", False)


def _facts(traffic: TrafficResult, engine: str) -> Iterator[tuple[str, str]]:
    among = f"{counted(traffic.pairs, 'pair')} of {counted(traffic.hosts, 'host')}"
    yield "Pattern", f"{traffic.pattern} between {among}, routed by {engine}"
    yield (
        "Messages",
        f"{traffic.sent:,} sent, of {counted(traffic.message_bytes, 'byte')}; "
        f"{traffic.delivered:,} delivered, {traffic.failed:,} failed",
    )
    yield (
        "Packets",
        f"{counted(traffic.packet_hops, 'hop')}; {traffic.discards:,} dropped, {traffic.retransmits:,} retransmitted",
    )
    yield (
        "Throughput",
        f"{traffic.throughput_gbps:,.1f} Gbit/s in all, {traffic.link_rate_share:.1%} of the link rate, "
        f"for {duration(traffic.time_ns)}",
    )
    if traffic.latency_ns:
        yield "Latency", ", ".join(f"{name} {duration(time_ns)}" for name, time_ns in traffic.latency_ns.items())
    if traffic.deadlocks:
        first = traffic.deadlocks[0]
        yield (
            "Deadlocks",
            f"{len(traffic.deadlocks):,}; in the first, at {duration(first.time_ns)}, each link waited for the next:",
        )
        yield from (("", link.label) for link in first.links)
