"""How far the flow model's throughput is above that of the packets.

Run: python benchmarks/flow_against_packets.py [--bytes N]

All-to-all runs twice. With long messages the two differ in their schedule: the model has all of a host's pairs active
at once, but RxD has one send queue, so a host sends to one peer at a time. Hosts drift out of step, their bursts
collide at the receivers, and those block the packets behind them. With messages of one packet there are no bursts.
"""

import argparse
import gc

import emu
from emu.scenario.traffic.jobs import DEFAULT_MESSAGE_BYTES, Pattern

ONE_PACKET_BYTES = 3_900
ADAPTIVE: list[tuple[str, str, Pattern]] = [
    ("fattree:radix=8,levels=2", "ar_ftree", "permutation"),
    ("fattree:radix=8,levels=2", "ar_updn", "all-to-all"),
    ("fattree:radix=8,levels=2", "ar_updn", "incast"),
    ("fattree:radix=8,levels=3", "ar_ftree", "permutation"),
    ("fattree:radix=12,levels=2", "ar_updn", "ring"),
    ("fattree:radix=4,levels=3", "ar_ftree", "shift"),
    ("fattree:radix=8,levels=2,cut=1", "ar_updn", "permutation"),
    ("fattree:radix=8,levels=2,cut=3", "ar_ftree", "shift"),
    ("fattree:radix=8,levels=2,cut=4", "ar_updn", "all-to-all"),
    ("fattree:radix=12,levels=2,cut=6", "ar_ftree", "permutation"),
    ("fattree:radix=6,levels=3,cut=4", "ar_updn", "permutation"),
    ("fattree:radix=8,levels=3,cut=8", "ar_ftree", "permutation"),
    ("fattree:radix=4,levels=3,cut=2", "ar_updn", "shift"),
    ("fattree:radix=10,levels=2,drop=1", "ar_updn", "permutation"),
    ("fattree:radix=8,levels=2,cut=2", "ar_ftree", "ring"),
    ("fattree:radix=8,levels=2 leaf-1:5", "ar_updn", "permutation"),
    ("fattree:radix=8,levels=2 leaf-1:5", "ar_updn", "shift"),
]
FIXED: list[tuple[str, str, Pattern]] = [
    ("fattree:radix=8,levels=3", "ftree", "permutation"),
    ("fattree:radix=8,levels=2,cut=3", "ftree", "all-to-all"),
    ("torus:4x4", "lash", "all-to-all"),
]


def fabric_of(spec: str) -> emu.Fabric:
    """The ports that follow the spec get a cable of width 1x."""
    spec, *narrow = spec.split()
    fabric = emu.load_fabric(spec)
    for cable in map(fabric.disconnect, narrow):
        fabric.connect(cable.a, cable.b, width=1, speed=cable.speed)
    return fabric


async def measure(emulator: emu.Emulator, message_bytes: int) -> None:
    runs = [(case, message_bytes, None) for case in ADAPTIVE + FIXED]
    runs_of_one_packet = [(case, ONE_PACKET_BYTES, 16) for case in ADAPTIVE + FIXED if case[2] == "all-to-all"]
    for (spec, engine, pattern), size, messages in [*runs, *runs_of_one_packet]:
        async with emulator.run(fabric_of(spec), engine=engine) as net:
            flows = await net.traffic(pattern, message_bytes=size, messages=messages, model="flow")
            packets = await net.traffic(pattern, message_bytes=size, messages=messages)
        packets.assert_sound()
        print(
            f"{spec:34}{engine:10}{pattern:13}{size:7,} B   packets {packets.throughput_gbps:9,.1f} Gbit/s"
            f"   flows {flows.throughput_gbps:9,.1f}   {flows.throughput_gbps / packets.throughput_gbps - 1:+.1%}"
        )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--bytes", type=int, default=DEFAULT_MESSAGE_BYTES)
    gc.set_threshold(1_000_000)  # as the command line does
    emu.Emulator().execute(lambda emulator: measure(emulator, parser.parse_args().bytes))
