"""LASH follows the switch list. In discovery order each seed routes differently; odometer order ends that."""

from typing import Literal

import emu

FABRIC = emu.load_fabric("torus:5x5,shuffle=all")


async def routings(emulator: emu.Emulator, mesh: Literal["off", "odometer"]) -> dict[str, int]:
    lanes_by_routing = {}
    for seed in range(emulator.seed, emulator.seed + 8):
        async with emulator.run(FABRIC, engine="lash", mesh=mesh, seed=seed) as net:
            await net.settle()
            result = net.result()
            lanes_by_routing[result.routes_digest] = result.lanes_needed
    print(f"--mesh {mesh}: {len(lanes_by_routing)} routings, on {sorted(set(lanes_by_routing.values()))} lanes")
    return lanes_by_routing


async def scenario(emulator: emu.Emulator) -> None:
    assert len(await routings(emulator, "off")) > 1
    assert len(await routings(emulator, "odometer")) == 1
