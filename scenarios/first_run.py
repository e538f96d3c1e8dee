"""The main job: bring a fabric up, and have the checker judge the tables that its switches hold."""

import emu


async def scenario(emulator: emu.Emulator) -> None:
    async with emulator.run(emu.fat_tree(radix=8, levels=2)) as net:
        await net.settle()
        net.check().assert_sound()
        print(f"{net.statistics().smps_sent} SMPs; host-0 reaches host-31 over:")
        for cable in net.path("host-0", "host-31").cables:
            print(f"  {net.fabric.label(cable.a)} -> {net.fabric.label(cable.b)}")
