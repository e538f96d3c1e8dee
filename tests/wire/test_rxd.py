import pytest
from hypothesis import given, strategies as st

from emu.base.errors import PacketError
from emu.wire.rxd import BASE, Header, Kind, Span, decode_operation, encode_operation

SPANS = (Span(1, 2, 3), Span(4, 5, 6))


@pytest.mark.parametrize(
    ("header", "header_bytes"),
    [
        (Header(Kind.MSG, 7), 16),
        (Header(Kind.TAGGED, 7, tag=1, data=2), 32),
        (Header(Kind.TAGGED, 5000, tag=1, transfer_id=9), 48),
        (Header(Kind.WRITE, 7, spans=SPANS[:1]), 40),
        (Header(Kind.WRITE, 7, spans=SPANS, transfer_id=9), 88),
        (Header(Kind.ATOMIC, 7, spans=SPANS[:1], atomic=(1, 2)), 48),
        (Header(Kind.ATOMIC_FETCH, 7, spans=SPANS[:1], atomic=(1, 2), transfer_id=9), 72),
    ],
)
def test_headers_have_their_sizes_and_read_back(header, header_bytes):
    flags, head, taken = encode_operation(header, b"x" * header.size, 1472)
    packet = BASE.pack(2, header.kind, flags, 1, 0) + head
    assert len(packet) - taken == header_bytes
    assert decode_operation(packet) == (header, b"x" * taken)


@given(st.integers(0, 15), st.integers(0, 255), st.binary(max_size=160))
def test_fuzz_an_operation_decodes_or_is_refused(kind, flags, rest):
    try:
        header, payload = decode_operation(BASE.pack(2, kind, flags, 1, 0) + rest)
    except PacketError:
        return
    assert rest.endswith(payload)
    assert len(payload) <= header.size
