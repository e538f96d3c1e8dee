import emu
from emu.manager.programming import Programmer
from emu.wire import mad


async def test_blocks_count_as_they_are_sent_even_if_a_sweep_is_given_up(emulator):
    async with emulator.run(emu.torus([3], hosts=50)) as net:
        await net.settle()
        known = net._emulation.manager.known
    programmer, sent = Programmer(), 0
    for wanted in (2, 4):  # each table has three blocks, so both stop inside one
        for request in programmer.write_requests(known.view, known.discovery, known.routing.tables):
            sent += request[2] == mad.LINEAR_FORWARDING_TABLE
            assert programmer.blocks_sent == sent
            if sent == wanted:
                break
    assert sent == 4
