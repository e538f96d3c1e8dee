"""Hop weights keep storage traffic off a spine, and leave that spine to the compute hosts."""

import emu

STORAGE_LEAF, STORAGE_HOSTS = "leaf-7", [f"host-{number}" for number in range(28, 32)]


def spines_to_storage(net: emu.Subnet) -> set[str]:
    paths = (net.path(f"host-{source}", target) for source in range(28) for target in STORAGE_HOSTS)
    return {net.fabric.node(path.cables[2].a.guid).name for path in paths}


async def scenario(emulator: emu.Emulator) -> None:
    fabric = emu.fat_tree(radix=8, levels=2)
    async with emulator.run(fabric, engine="minhop") as net:
        await net.settle()
        assert len(spines_to_storage(net)) == 4

    # Make the way down to the storage leaf dear on every spine but one.
    storage = fabric.node(STORAGE_LEAF).guid
    downward = [end for c in fabric.cables() for end, far in ((c.a, c.b), (c.b, c.a)) if far.guid == storage]
    weights = {end: 2 for end in downward if fabric.node(end.guid).name in ("spine-0", "spine-1", "spine-2")}
    async with emulator.run(fabric, engine="minhop", hop_weights=weights) as net:
        await net.settle()
        net.check().assert_sound()
        assert spines_to_storage(net) == {"spine-3"}
