"""A subnet manager of your own: discover, address, route and activate, with nothing but a `Port`.

`emu run FABRIC --manager scenarios/own_manager.py:manage` runs it on any fabric. It sweeps once and ends,
as `opensm -o` does. complete_manager.py stays, heals, and tells hosts their paths.
"""

import attrs

import emu
from emu import PortState

Paths = dict[emu.End, tuple[int, ...]]
"""The directed path by which each port is managed."""


async def discover(port: emu.Port) -> tuple[emu.Fabric, Paths]:
    fabric, paths = emu.Fabric(), Paths()
    todo: list[tuple[tuple[int, ...], emu.End | None]] = [((0,), None)]
    for path, came_from in todo:  # the list grows as we go
        info = await port.get("NodeInfo", path=path)
        here, is_new = emu.End(info.node_guid, info.local_port), info.node_guid not in fabric.nodes
        if is_new:
            name = (await port.get("NodeDescription", path=path)).text
            fabric.add(emu.Node(info.node_guid, emu.NodeKind(info.node_type), name, info.port_count))
        node = fabric.nodes[info.node_guid]
        node.addresses[0 if node.is_switch else here.port] = node.address(here.port)._replace(guid=info.port_guid)
        if came_from is None:
            fabric.origin = here
        elif here.port not in node.links:
            fabric.connect(came_from, here)
        for number in range(info.port_count + 1) if node.is_switch and is_new else [here.port] * (not node.is_switch):
            paths.setdefault(emu.End(node.guid, number), path)
            leads_on = number and (came_from is None or (node.is_switch and number not in node.links))
            if leads_on and (await port.get("PortInfo", path=path, modifier=number)).state != PortState.DOWN:
                todo.append(((*path, number), emu.End(node.guid, number)))
    return fabric, paths


async def manage(port: emu.Port) -> None:
    found, paths = await discover(port)
    routing = emu.route(found, "updn")  # this also gives each port a LID
    fabric, tables = routing.fabric, routing.tables
    for node, number in fabric.end_ports():
        path = paths[emu.End(node.guid, number)]
        info = await port.get("PortInfo", path=path, modifier=number)
        info = attrs.evolve(info, lid=node.address(number).lid, sm_lid=tables.lids[port.guid])
        await port.set("PortInfo", info, path=path, modifier=number)
    for guid, row in tables.rows.items():
        path, entries = paths[emu.End(guid, 0)], tables.ports[row].tobytes()
        for start in range(0, len(entries), 64):
            block = entries[start : start + 64].ljust(64, b"\xff")
            await port.set("LinearForwardingTable", block, path=path, modifier=start // 64)
        info = await port.get("SwitchInfo", path=path)
        await port.set("SwitchInfo", attrs.evolve(info, linear_top=len(entries) - 1), path=path)
    for before, after in ((PortState.INIT, PortState.ARMED), (PortState.ARMED, PortState.ACTIVE)):
        for end, path in paths.items():
            info = await port.get("PortInfo", path=path, modifier=end.port)
            if info.state == before:
                await port.set("PortInfo", attrs.evolve(info, state=after), path=path, modifier=end.port)


async def scenario(emulator: emu.Emulator) -> None:
    async with emulator.run("fattree:radix=4,levels=3,shuffle=all", manager=manage) as net:
        await net.settle()
        net.check().assert_sound()
        await net.cut(net.path("host-0", "host-15").cables[1])
        await net.start_manager()
        await net.settle()
        net.check().assert_sound()
        print(f"healed with {net.recoveries[-1].blocks_sent} LFT blocks")
