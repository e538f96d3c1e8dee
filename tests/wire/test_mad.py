import contextlib

import pytest
from hypothesis import given, strategies as st

from emu.base.errors import PacketError
from emu.wire import administration, attributes, mad, performance, port_info


@pytest.mark.parametrize("decode", [mad.read_header, administration.read_path_record])
@given(st.binary(max_size=300) | st.binary(min_size=256, max_size=256))
def test_fuzz_only_a_whole_mad_decodes(decode, packet):
    with contextlib.nullcontext() if len(packet) == mad.MAD_BYTES else pytest.raises(PacketError):
        decode(packet)


@given(st.binary(min_size=256, max_size=256))
def test_fuzz_any_mad_reads_as_a_query(packet):
    assert packet.endswith(administration.read_query(packet)[1])
    assert 0 <= administration.used_bytes(packet) <= mad.MAD_BYTES
    assert performance.read_selection(packet)[0] == packet[65]


@given(st.binary(min_size=64, max_size=64))
def test_fuzz_any_smp_data_reads_as_each_attribute(data):
    assert attributes.pack_sl_to_vl(attributes.unpack_sl_to_vl(data))[:8] == data[:8]
    assert "\0" not in attributes.unpack_description(data)
    switch_info = attributes.SwitchInfo.unpack(data)
    assert attributes.SwitchInfo.unpack(switch_info.pack()) == switch_info
    assert port_info.active_rate(data)[0] in port_info.WIDTH_CODES
