"""Small fabric files, and plain shortest-path tables for the writers."""

from emu.fabric.lids import assign_lids
from emu.fabric.tables import Tables

DUMP = """\
#
# Initiated from node 00000000000000b0 port 00000000000000b9

vendid=0x2c9
devid=0xd2f0
sysimgguid=0xa1
switchguid=0xa0(a0)
Switch\t8 "S-00000000000000a0"\t\t# "edge "one" #1" enhanced port 0 lid 7 lmc 0
[1]\t"H-00000000000000b0"[2](b9) \t\t# "alpha HCA-1" lid 12 4xHDR
[3]\t"H-00000000000000c0"[1](c0) \t\t# "beta w=1" lid 20 2xFDR10

vendid=0x2c9
devid=0x101b
sysimgguid=0xb0
caguid=0xb0
Ca\t2 "H-00000000000000b0"\t\t# "alpha HCA-1"
[2](b9) \t"S-00000000000000a0"[1]\t\t# lid 12 lmc 2 "edge "one" #1" lid 7 4xHDR

vendid=0x2c9
devid=0x101b
sysimgguid=0xc0
caguid=0xc0
Ca\t1 "H-00000000000000c0"\t\t# "beta w=1"
[1](c0) \t"S-00000000000000a0"[3]\t\t# lid 20 lmc 0 "edge "one" #1" lid 7 2xFDR10
"""

PORT_LIST = """\
DR path slid 0; dlid 0; 0 -> new Channel Adapter {00000000000000b0} portnum 2 lid 0-0 ""
SW     7  8 0x00000000000000a0 4x ???                                    'edge'
SW     7  3 0x00000000000000a0 4x DDR - CA    20  1 0x00000000000000c0 ( 'edge' - 'o'beta' )
SW     7  1 0x00000000000000a0 4x QDR - CA    12  2 0x00000000000000b2 ( 'edge' - 'alpha' )
CA    12  2 0x00000000000000b2 4x QDR - SW     7  1 0x00000000000000a0 ( 'alpha' - 'edge' )
CA    20  1 0x00000000000000c0 4x DDR - SW     7  3 0x00000000000000a0 ( 'o'beta' - 'edge' )
"""

IBSIM = """\
switchguid=0x5000
Switch 4 "s" # a remark
[1] "a"
[2] "b"[2] w=1 s=2

hcaguids=0x7000
Hca 2 "a"
[1] "s"[1]

Hca 2 "b"
[2] "s"[2] w=1 s=2
"""

ODD_NAMES = [
    'a "quoted" } {name',
    "two\nlines\u2028\x85",
    "x portguid 0x0000000000000001: guid 0x2",
    "w=x s=99 e=77 lid 9",
    "nœud " * 40,
    "",
    "same",
    "same",
    "x} LID:0009 PN:01 } {",
]


def shortest_path_tables(fabric):
    assign_lids(fabric)
    tables = Tables.empty(fabric)
    for node, port in fabric.end_ports():
        home, last_port = (node.guid, 0) if node.is_switch else node.links[port][:2]
        hops = fabric.hops_from(fabric.end(home))
        for switch in fabric.switches:
            ways = [(hops[link.peer_guid], out) for out, link in switch.links.items() if link.peer_guid in tables.rows]
            out = last_port if switch.guid == home else min(ways)[1]
            tables.ports[tables.rows[switch.guid], node.address(port).lid] = out
    return tables
