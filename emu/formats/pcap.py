"""Captures that Wireshark decodes: a pcap file of ERF records, each of which holds one InfiniBand packet."""

import struct

from emu.wire import datagram, mad

_NS_PER_S = 1_000_000_000
_NANOSECOND_MAGIC = 0xA1B23C4D
_PCAP_VERSION = (2, 4)
_MAX_RECORD_BYTES = 0xFFFF
_LINK_TYPE_ERF = 197  # Wireshark refuses the link type that is named for InfiniBand
_ERF_INFINIBAND = 21
_ERF_VARYING_LENGTH = 0x04
_ERF_HEADER_BYTES = 16
_MANAGEMENT_LANE = 15
_GENERAL_SERVICES_Q_KEY = 0x80010000

_RECORD_START = struct.Struct("<IIIIQ")
"""pcap's seconds, nanoseconds, captured length and original length; then ERF's time, in units of 2^-32 s."""
_ERF_REST = struct.Struct(">BBHHH")
"""The rest of ERF's header, which is big-endian: type, flags, record length, loss counter and length on the wire."""

# The two zeros are the time zone and the accuracy of the times, which readers ignore.
FILE_HEADER = struct.pack("<IHHiIII", _NANOSECOND_MAGIC, *_PCAP_VERSION, 0, 0, _MAX_RECORD_BYTES, _LINK_TYPE_ERF)


def record(time_ns: int, packet: bytes) -> bytes:
    """The record for a whole packet, from its LRH to its VCRC."""
    length = _ERF_HEADER_BYTES + len(packet)
    erf_time = ((time_ns << 32) + _NS_PER_S // 2) // _NS_PER_S
    start = _RECORD_START.pack(*divmod(time_ns, _NS_PER_S), length, length, erf_time)
    return start + _ERF_REST.pack(_ERF_INFINIBAND, _ERF_VARYING_LENGTH, length, 0, len(packet)) + packet


def mad_record(time_ns: int, payload: bytes, source_lid: int, destination_lid: int) -> bytes:
    """The record for the packet whose `payload` is a 256-byte MAD."""
    lane, qp, q_key = (_MANAGEMENT_LANE, 0, 0) if mad.is_smp(payload) else (0, 1, _GENERAL_SERVICES_Q_KEY)
    sent = datagram.Datagram(payload, source_lid, destination_lid, service_level=0, queue_pair=qp, queue_key=q_key)
    return record(time_ns, datagram.encode(sent, lane))
