"""Packet hops per CPU second, end to end: RxD, checksums, credits, forwarding, and the check of every payload.

Run: python benchmarks/packet_hops.py
"""

import gc
import time

import emu
from emu.scenario.traffic.jobs import Pattern

CASES: list[tuple[str, str, Pattern, int, int]] = [
    ("fattree:radix=8,levels=2", "ftree", "shift", 65_536, 4),
    ("fattree:radix=8,levels=3", "ftree", "permutation", 1 << 20, 1),
    ("torus:6x6", "lash", "all-to-all", 65_536, 2),
    ("fattree:radix=8,levels=2", "ftree", "incast", 1 << 20, 4),
    ("fattree:radix=8,levels=2", "ftree", "permutation", 64, 1000),
]


async def measure(emulator: emu.Emulator) -> None:
    total_hops, total_s = 0, 0.0
    for spec, engine, pattern, message_bytes, messages in CASES:
        async with emulator.run(spec, engine=engine) as net:
            await net.settle()
            started_s = time.process_time()
            result = await net.traffic(pattern, message_bytes=message_bytes, messages=messages)
            spent_s = time.process_time() - started_s
        result.assert_sound()
        total_hops, total_s = total_hops + result.packet_hops, total_s + spent_s
        print(
            f"{spec:26}{pattern:12}{message_bytes:>10,} bytes"
            f"{result.packet_hops:>10,} hops{result.packet_hops / spent_s:>10,.0f} hops/s"
        )
    print(f"In all: {total_hops / total_s:,.0f} packet hops per second")


if __name__ == "__main__":
    gc.set_threshold(1_000_000)  # as the command line does
    emu.Emulator().execute(measure)
