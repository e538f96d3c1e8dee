"""This fails: after one cut, torus-2QoS cannot place a switch, and routes the fabric without it."""

import tempfile

import emu

FABRIC = emu.load_fabric("torus:3x2")
ORIGIN, NEXT_IN_X, NEXT_IN_Y = (FABRIC.node(name).guid for name in ("sw-0-0", "sw-1-0", "sw-0-1"))


async def scenario(emulator: emu.Emulator) -> None:
    with tempfile.NamedTemporaryFile("w") as torus:
        torus.write(f"torus 3 2M 1\nxp_link {ORIGIN:#x} {NEXT_IN_X:#x}\nyp_link {ORIGIN:#x} {NEXT_IN_Y:#x}\n")
        torus.flush()
        command = ["opensm", "-R", "torus-2QoS", "-Q", "--torus_config", torus.name]
        async with emulator.run(FABRIC, command=command) as net:
            await net.settle()
            net.assert_healed()
            await net.cut("sw-1-0:3")
            await net.settle()
            net.assert_healed()
