"""A cable is cut under a message, on a lossy fabric. The manager re-routes, RxD resends, and the message arrives."""

import trio

import emu


async def scenario(emulator: emu.Emulator) -> None:
    payload = bytes(range(256)) * 4096
    async with emulator.run(emu.fat_tree(radix=8, levels=2), engine="ftree") as net:
        await net.settle()
        a, b = await net.endpoint("host-0"), await net.endpoint("host-31")
        await a.send(b.address, b"hello")
        assert await b.receive() == b"hello"
        cable = net.path("host-0", "host-31").cables[1]

        async with net.faults(loss=0.02), trio.open_nursery() as nursery:
            nursery.start_soon(a.send, b.address, payload)
            await trio.sleep(20e-6)
            await net.cut(cable)
            assert await b.receive() == payload

        await net.settle()
        net.check().assert_sound()
        assert cable not in net.path("host-0", "host-31").cables
        assert a.statistics().retransmits > 0
        print(f"delivered after {a.statistics().retransmits} retransmissions")
