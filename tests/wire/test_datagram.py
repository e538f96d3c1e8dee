import pytest
from hypothesis import given, strategies as st

from emu.base.errors import PacketError
from emu.wire.datagram import Datagram, decode, encode

SAMPLE = Datagram(b"hello", source_lid=3, destination_lid=0x1234, service_level=5, queue_pair=0x48, queue_key=0xABCD)


def test_the_headers_are_the_specifications():
    packet = encode(SAMPLE, lane=2)
    lrh, bth, deth = "20 52 1234 000a 0003", "64 30 ffff 00000048 00000000", "0000abcd 00000048"
    assert packet[:-6] == bytes.fromhex(lrh + bth + deth) + b"hello\0\0\0"
    assert packet[-6:-2] == encode(SAMPLE, lane=7)[-6:-2]


@pytest.mark.parametrize("length", [0, 1, 2, 3, 4, 4096])
def test_a_payload_comes_back_without_its_padding(length):
    datagram = SAMPLE._replace(payload=b"\xff" * length)
    assert decode(encode(datagram)) == datagram


def test_a_payload_must_fit_the_mtu():
    with pytest.raises(PacketError, match="at most 4096"):
        encode(SAMPLE._replace(payload=bytes(4097)))


def test_every_flipped_bit_is_caught():
    packet = encode(SAMPLE)
    for bit in range(8 * len(packet)):
        with pytest.raises(PacketError, match="checksum"):
            decode((int.from_bytes(packet) ^ 1 << bit).to_bytes(len(packet)))


@given(st.binary(max_size=80))
def test_fuzz_noise_is_never_a_datagram(noise):
    with pytest.raises(PacketError):
        decode(noise)
