"""The CPU time of a permutation's flow rates on a three-level fat-tree, beside SimGrid, without either bring-up.

Run: python benchmarks/against_simgrid.py [RADIX ...]    # needs Debian's python3-simgrid

Both get the same pairs, on fixed paths. SimGrid runs its plain max-min model, without TCP's corrections. "Rates" is the
time until each flow has its first rate. "Whole" is SimGrid's until the last flow has ended, and emu's for all of
`net.traffic(model="flow")`. As in `emu traffic`, that builds on the verdict of the bring-up, once it has found the
devices unchanged. With --afresh it judges the tables anew, as it does in a script.
"""

import argparse
import gc
import json
import statistics
import subprocess
import tempfile
import time
from pathlib import Path

import emu
from emu.scenario import lowlevel
from emu.scenario.traffic.jobs import TrafficPlan, host_order
from emu.verify.rates import FlowModel
from emu.verify.verdict import wiring_of

PLATFORM = """<?xml version='1.0'?>
<!DOCTYPE platform SYSTEM "https://simgrid.org/simgrid.dtd">
<platform version="4.1">
<cluster id="tree" prefix="h" suffix="" radical="0-{last}" speed="1Gf" bw="100Gbps" lat="0" topology="FAT_TREE"
 topo_parameters="3;{half},{half},{radix};1,{half},{half};1,1,1" sharing_policy="SPLITDUPLEX"/>
</platform>
"""
PEER = """
import json, sys, time
import simgrid

engine = simgrid.Engine(["peer", "--cfg=network/model:CM02", "--cfg=network/crosstraffic:0"])
engine.load_platform(sys.argv[1])
pairs = [[engine.host_by_name(f"h{number}") for number in pair] for pair in json.load(sys.stdin)]

def send():
    started_s = time.process_time()
    flows = [simgrid.Comm.sendto_async(source, destination, 262144) for source, destination in pairs]
    simgrid.this_actor.sleep_for(1e-8)
    rates_s = time.process_time() - started_s
    simgrid.Comm.wait_all(flows)
    print(json.dumps([rates_s, time.process_time() - started_s]))

simgrid.Actor.create("sender", pairs[0][0], send)
engine.run()
"""


def simgrid_s(radix: int, pairs: list[list[int]]) -> list[float]:
    with tempfile.TemporaryDirectory() as folder:
        platform = Path(folder, "tree.xml")
        platform.write_text(PLATFORM.format(last=len(pairs) - 1, half=radix // 2, radix=radix))
        command = ["/usr/bin/python3", "-c", PEER, str(platform)]
        done = subprocess.run(command, input=json.dumps(pairs), capture_output=True, text=True, check=True)
    times_s: list[float] = json.loads(done.stdout)
    return times_s


async def measure(emulator: emu.Emulator, radix: int, repeat: int, afresh: bool) -> None:
    async with emulator.run(f"fattree:radix={radix},levels=3", engine="ftree") as net:
        if not afresh:
            lowlevel.expect_faults(net)
        await net.settle()
        wiring = wiring_of(net.result().verdict)  # as SimGrid's bring-up has its platform
        tables, hosts = net.tables(), host_order(net.fabric)
        [pairs] = TrafficPlan("permutation").stages(hosts, [], 0)
        number_of = {end: number for number, end in enumerate(hosts)}
        runs = []
        for _ in range(repeat):
            started_s = time.process_time()
            FlowModel(wiring, tables).rates_gbps([pairs])
            rated_s = time.process_time()
            await net.traffic("permutation", model="flow")
            own_s = rated_s - started_s, time.process_time() - rated_s
            runs.append((*own_s, *simgrid_s(radix, [[number_of[end] for end in pair] for pair in pairs])))
    rates, whole, peer_rates, peer_whole = (1e3 * statistics.median(times_s) for times_s in zip(*runs, strict=True))
    print(
        f"{len(hosts):6,} hosts   rates: emu {rates:6.1f} ms, SimGrid {peer_rates:6.1f} ms"
        f"   whole: emu {whole:6.1f} ms, SimGrid {peer_whole:6.1f} ms"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("radixes", type=int, nargs="*", default=[8, 16, 24])
    parser.add_argument("--repeat", type=int, default=5)
    parser.add_argument("--afresh", action="store_true")
    arguments = parser.parse_args()
    gc.set_threshold(1_000_000)  # as the command line does

    async def measure_all(emulator: emu.Emulator) -> None:
        for radix in arguments.radixes:
            await measure(emulator, radix, arguments.repeat, arguments.afresh)

    emu.Emulator().execute(measure_all)


if __name__ == "__main__":
    main()
