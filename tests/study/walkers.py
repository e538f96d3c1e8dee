"""Managers that walk the fabric in their own ways, and then leave the rest to the sample manager."""

from pathlib import Path

import trio

import emu
from emu.scenario.config.user_code import load_script

one_by_one = load_script(str(Path(emu.__file__).parents[1] / "scenarios/own_manager.py")).manage


async def _paths_beyond(port, path, known):
    info = await port.get("NodeInfo", path=path)
    is_switch = info.node_type == emu.NodeKind.SWITCH
    if info.node_guid in known or not (is_switch or path == (0,)):
        return []
    known.add(info.node_guid)
    numbers = range(1, info.port_count + 1) if is_switch else [info.local_port]
    states = [(await port.get("PortInfo", path=path, modifier=number)).state for number in numbers]
    return [(*path, number) for number, state in zip(numbers, states, strict=True) if state != emu.PortState.DOWN]


async def walk(port, pause_s=0):
    async def visit(path):
        beyond = await _paths_beyond(port, path, known)
        await trio.sleep(pause_s)
        for each in beyond:
            nursery.start_soon(visit, each)

    known = set()
    async with trio.open_nursery() as nursery:
        nursery.start_soon(visit, (0,))


async def eager(port):
    await walk(port)
    await one_by_one(port)


async def slow(port):
    await walk(port, pause_s=0.002)
    await one_by_one(port)


async def by_levels(port):
    async def visit(path):
        following.extend(await _paths_beyond(port, path, known))

    known, following = set(), [(0,)]
    while level := following:
        following = []
        async with trio.open_nursery() as nursery:
            for path in level:
                nursery.start_soon(visit, path)
    await one_by_one(port)


async def fussy(port):
    """It fails if the second of two probes is answered first."""

    async def probe(number):
        await port.get("NodeInfo", path=(0, 1, number))
        answered.append(number)
        if answered == [3]:
            raise ZeroDivisionError

    answered = []
    await port.get("NodeInfo", path=(0, 1))
    async with trio.open_nursery() as nursery:
        for number in (1, 3):
            nursery.start_soon(probe, number)
    await one_by_one(port)
