"""The CPU time of an idle virtual hour, with its light sweeps and read-back, in bring-ups of the same fabric.

python benchmarks/idle_hour.py [FABRIC]
"""

import sys
import time

import trio

import emu

_TURNS = 5


def main(source: str = "fattree:radix=12,levels=3") -> None:
    fabric = emu.load_fabric(source)

    async def scenario(emulator: emu.Emulator) -> tuple[float, float, int]:
        started_s = time.process_time()
        async with emulator.run(fabric) as net:
            await net.settle()
            up_s, smps = time.process_time(), net.statistics().smps_sent
            await trio.sleep(3600)
            return up_s - started_s, time.process_time() - up_s, net.statistics().smps_sent - smps

    turns = [emu.Emulator(time_limit_s=None).execute(scenario) for _ in range(_TURNS)]
    bring_up_s, hour_s, smps = (min(column) for column in zip(*turns, strict=True))
    print(f"bring-up {bring_up_s:.2f} s; idle hour {hour_s:.2f} s, {smps:,} SMPs: {hour_s / bring_up_s:.1f} bring-ups")


if __name__ == "__main__":
    main(*sys.argv[1:])
