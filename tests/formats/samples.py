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

# One subnet in each form that sites have: two switches, a machine with two adapters, and an older adapter's port 2.
SITE = """\
Switch 4 "S-a088c20300000100" # "MF0;leaf-1:MQM9700/U1" base port 0 lid 1 lmc 0
[1] "H-a088c20300000010"[1](a088c20300000010) # "gpu-01 mlx5_0" lid 3 4xNDR
[2] "H-a088c20300000011"[1](a088c20300000011) # "gpu-01 mlx5_1" lid 4 2xHDR
[3] "S-a088c20300000200"[4] # "a: "b", c" lid 2 4xNDR

Switch 4 "S-a088c20300000200" # "a: "b", c" base port 0 lid 2 lmc 0
[1] "H-0002c90300000020"[2](2c90300000022) # "old HCA-1" lid 5 4xFDR10
[4] "S-a088c20300000100"[3] # "MF0;leaf-1:MQM9700/U1" lid 1 4xNDR

Ca 1 "H-a088c20300000010" # "gpu-01 mlx5_0"
[1](a088c20300000010) "S-a088c20300000100"[1] # lid 3 lmc 0 "MF0;leaf-1:MQM9700/U1" lid 1 4xNDR

Ca 1 "H-a088c20300000011" # "gpu-01 mlx5_1"
[1](a088c20300000011) "S-a088c20300000100"[2] # lid 4 lmc 0 "MF0;leaf-1:MQM9700/U1" lid 1 2xHDR

Ca 2 "H-0002c90300000020" # "old HCA-1"
[2](2c90300000022) "S-a088c20300000200"[1] # lid 5 lmc 0 "a: "b", c" lid 2 4xFDR10
"""

DB_CSV = """\
# This database file was automatically generated

START_NODES
NodeDesc,NumPorts,NodeType,SystemImageGUID,NodeGUID,DeviceID,VendorID
"MF0;leaf-1:MQM9700/U1",4,2,0xa088c20300000100,0xa088c20300000100,0,0
"a: "b", c",4,2,0xa088c20300000200,0xa088c20300000200,0,0
"gpu-01 mlx5_0",1,1,0xa088c20300000010,0xa088c20300000010,0,0
"gpu-01 mlx5_1",1,1,0xa088c20300000011,0xa088c20300000011,0,0
"old HCA-1",2,1,0x0002c90300000020,0x0002c90300000020,0,0
END_NODES

START_NODES_INFO
NodeGUID,FWInfo_PSID
0xa088c20300000100,N/A
END_NODES_INFO

START_PORTS
NodeGuid,PortGuid,PortNum,LID,LinkWidthActv,LinkSpeedActv,LMC,PortState,FECActv
0xa088c20300000100,0xa088c20300000100,0,1,2,2048,0,4,N/A
0xa088c20300000100,0xa088c20300000100,1,0,2,2052,0,4,N/A
0xa088c20300000100,0xa088c20300000100,2,0,16,1024,0,4,N/A
0xa088c20300000100,0xa088c20300000100,3,0,2,2048,0,4,N/A
0xa088c20300000100,0xa088c20300000100,4,0,N/A,N/A,0,1,N/A
0xa088c20300000200,0xa088c20300000200,0,2,2,2048,0,4,N/A
0xa088c20300000200,0xa088c20300000200,1,0,2,65540,0,4,N/A
0xa088c20300000200,0xa088c20300000200,4,0,2,2048,0,4,N/A
0xa088c20300000010,0xa088c20300000010,1,3,2,2048,0,4,N/A
0xa088c20300000011,0xa088c20300000011,1,4,16,1024,0,4,N/A
0x0002c90300000020,0x0002c90300000022,2,5,2,65536,0,4,N/A
END_PORTS

START_LINKS
NodeGuid1,PortNum1,NodeGuid2,PortNum2
0xa088c20300000010,1,0xa088c20300000100,1
0xa088c20300000100,2,0xa088c20300000011,1
0xa088c20300000100,3,0xa088c20300000200,4
0xa088c20300000200,1,0x0002c90300000020,2
END_LINKS

START_SM_INFO
NodeGUID,PortGUID,PortNumber,SmState,Priority
0xa088c20300000010,0xa088c20300000010,1,2,0
0x0002c90300000020,0x0002c90300000022,2,3,15
END_SM_INFO
"""

NET_DUMP = """\
# Switch label port numbering: ASIC/Cage/Port

"MF0;leaf-1:MQM9700/U1", Mellanox, 0xa088c20300000100, LID 1
  #     : IB# : Sta  : LWA : LSA   : Neighbor Guid      : N#    : NLID : Neighbor Description
  1/1/1 : 1   : ACT  : 4x  : 100   : 0xa088c20300000010 : B184D0F0/0/0/1 : 3 : "gpu-01 mlx5_0"
  1/1/2 : 2   : ACT  : 2x  : 50    : 0xa088c20300000011 : 1     : 4    : "gpu-01 mlx5_1"
  1/2/1 : 3   : ACT  : 4x  : 100   : 0xa088c20300000200 : 2/2   : 2    : "a: "b", c"
  1/2/2 : 4   : DOWN : N/A : N/A   :                    :       :      :

"a: "b", c", Mellanox, 0xa088c20300000200, LID 2
  #     : IB# : Sta  : LWA : LSA   : Neighbor Guid      : N#    : NLID : Neighbor Description
  1/1   : 1   : ACT  : 4x  : FDR10 : 0x2c90300000022    : 2     : 5    : "old HCA-1"
  2/2   : 4   : ACT  : 4x  : 100   : 0xa088c20300000100 : 1/2/1 : 1    : "MF0;leaf-1:MQM9700/U1"
"""

LINK_INFO = """\
Switch: 0xa088c20300000100 MF0;leaf-1:MQM9700/U1:
   1  1[  ] ==( 4X 106.25 Gbps Active/  LinkUp)==>  3  1[  ] "gpu-01 mlx5_0" ( )
   1  2[  ] ==( 2X 53.125 Gbps Active/  LinkUp)==>  4  1[  ] "gpu-01 mlx5_1" ( Could be 106.25 Gbps)
   1  3[12] ==( 4X 106.25 Gbps Active/  LinkUp) (HOQ:16 VL_Stall:7)==>  2  4[  ] "a: "b", c" ( )
   1  4[  ] ==(                  Down/ Polling)==>      [  ] "" ( )
Switch 0xa088c20300000200 a: "b", c:
   2  1[  ] ==( 4X 10.0 Gbps (FDR10) Active/  LinkUp)==>  5  2[  ] "old HCA-1" ( )
   2  2[  ] ==( 4X 2.5 Gbps   Down/ Polling)==>      [  ] "" ( )
   2  4[  ] ==( 4X 106.25 Gbps Active/  LinkUp)==>  1  3[12] "MF0;leaf-1:MQM9700/U1" ( )
CA: gpu-01 mlx5_0:
   0xa088c20300000010  3  1[  ] ==( 4X 106.25 Gbps Active/  LinkUp)==>  1  1[  ] "MF0;leaf-1:MQM9700/U1" ( )
CA: gpu-01 mlx5_1:
   0xa088c20300000011  4  1[  ] ==( 2X 53.125 Gbps Active/  LinkUp)==>  1  2[  ] "MF0;leaf-1:MQM9700/U1" ( )
CA: old HCA-1:
   0x0002c90300000022  5  2[  ] ==( 4X 10.0 Gbps (FDR10) Active/  LinkUp)==>  2  1[  ] "a: "b", c" ( )
"""

CABLING_LIST = """\
Cabling of hall 2
Cable ID,Source rack,Source device,Source port,Destination device,Destination port,Length
1,R1,gpu-01,mlx5_0,LEAF-1,1/1/1,2
2,R1,gpu-01 mlx5_1,1,LEAF-1,Port 2,2

3,R1,LEAF-1,1/2/1,"a: ""b"", c",4,10
4,R2,"a: ""b"", c",P1,old,2,3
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
