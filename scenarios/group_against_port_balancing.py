"""On an uneven tree, ftree does better to balance groups of cables first than to balance single ports."""

from typing import Literal

import emu


def uneven_tree() -> emu.Fabric:
    """Each leaf has two cables to each of two spines; three of the leaves get two more to the first spine."""
    fabric = emu.fat_tree(down=(4, 6), up=2, parallel=2)
    spine = fabric.node("spine-0")
    for leaf in map(fabric.node, ("leaf-0", "leaf-1", "leaf-2") * 2):
        leaf.port_count += 1
        spine.port_count += 1
        fabric.connect((leaf, leaf.port_count), (spine, spine.port_count))
    return fabric


async def busiest_link(emulator: emu.Emulator, climb: Literal["group", "port"]) -> int:
    async with emulator.run(uneven_tree(), engine="ftree", climb=climb) as net:
        await net.settle()
        verdict = net.check()
    verdict.assert_sound()
    print(f"least loaded {climb}: {verdict.max_channel_routes} routes on the busiest link")
    return verdict.max_channel_routes


async def scenario(emulator: emu.Emulator) -> None:
    assert await busiest_link(emulator, "group") < await busiest_link(emulator, "port")
