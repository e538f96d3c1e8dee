"""Captures that Wireshark decodes: a pcap file of ERF records, each of which holds one InfiniBand packet."""

import struct

from emu.wire import datagram, mad

_NS_PER_S = 1_000_000_000
_NANOSECOND_MAGIC = 0xA1B23C4D
_LINK_TYPE_ERF = 197  # Wireshark refuses the link type that is named for InfiniBand
_ERF_INFINIBAND = 21
_ERF_VARYING_LENGTH = 0x04
_RECORD_START = struct.Struct("<IIIIQ")
"""pcap's seconds, nanoseconds and two lengths; ERF's time, in units of 2^-32 s."""
_ERF_REST = struct.Struct(">BBHHH")
_ERF_BYTES = 16
_MANAGEMENT_LANE = 15
_GENERAL_SERVICES_KEY = 0x80010000

FILE_HEADER = struct.pack("<IHHiIII", _NANOSECOND_MAGIC, 2, 4, 0, 0, 0xFFFF, _LINK_TYPE_ERF)


def record(time_ns: int, packet: bytes) -> bytes:
    """The record for a packet, which runs from its LRH to its VCRC."""
    length = _ERF_BYTES + len(packet)
    erf_time = ((time_ns << 32) + _NS_PER_S // 2) // _NS_PER_S
    start = _RECORD_START.pack(*divmod(time_ns, _NS_PER_S), length, length, erf_time)
    return start + _ERF_REST.pack(_ERF_INFINIBAND, _ERF_VARYING_LENGTH, length, 0, len(packet)) + packet


def mad_record(time_ns: int, packet: bytes, source_lid: int, destination_lid: int) -> bytes:
    """The record for a MAD, with the headers that it has on a cable."""
    lane, qp, q_key = (_MANAGEMENT_LANE, 0, 0) if mad.is_smp(packet) else (0, 1, _GENERAL_SERVICES_KEY)
    return record(time_ns, datagram.encode(datagram.Datagram(packet, source_lid, destination_lid, 0, qp, q_key), lane))
