"""What a port's PortInfo is at power-on, and how its link and a manager's Sets change it.

These are pure functions on PortInfo's 64 bytes. Most ports differ only in their addresses, so the results are cached,
and thousands of ports share one `bytes` object.
"""

import enum
import functools

from emu.base.enums import PortState, Speed
from emu.base.limits import MAX_UNICAST_LID
from emu.wire import port_info as field
from emu.wire.port_info import LID_AT, LOCAL_PORT_AT, SM_LID_AT, Field, with_fields


class Role(enum.IntEnum):
    """The kind of a port: a host's, a switch's external port, or one of the two kinds of a switch's port 0."""

    HOST = enum.auto()
    EXTERNAL = enum.auto()
    BASE_PORT0 = enum.auto()
    ENHANCED_PORT0 = enum.auto()


# CapabilityMask: traps, SL mapping, system image GUID, extended speeds, a second mask, and trap 144.
_CAPABILITIES = 0x08 | 0x40 | 0x800 | 0x4000 | 0x8000 | 0x400000
# CapabilityMask2: 2x links, HDR, NDR, second extended speeds, XDR.
_CAPABILITIES2 = 0x10 | 0x20 | 0x400 | 0x800 | 0x1000
_NEVER_DISCARD = 31  # as a head-of-queue lifetime

_ALLOWED_FROM = {
    PortState.DOWN: frozenset(PortState),
    PortState.ARMED: frozenset({PortState.INIT}),
    PortState.ACTIVE: frozenset({PortState.ARMED}),
}
"""The states that a manager may ask for, each with the states from which the port can go there."""


def _mask(*fields: Field) -> int:
    return sum(each.mask for each in fields)


_ADDRESS_BITS = _mask(
    field.M_KEY, field.GID_PREFIX, field.LID, field.SM_LID, field.M_KEY_LEASE, field.M_KEY_PROTECTION,
    field.LMC, field.SM_SL, field.M_KEY_VIOLATIONS, field.OTHER_KEY_VIOLATIONS, field.SUBNET_TIMEOUT,
)  # fmt: skip
_LINK_BITS = _mask(field.NEIGHBOUR_MTU, field.VL_HIGH_LIMIT, field.ERROR_THRESHOLDS)
_WRITABLE_BITS = {
    Role.HOST: _ADDRESS_BITS | _LINK_BITS,
    Role.EXTERNAL: _LINK_BITS | _mask(field.VL_STALL_COUNT, field.HEAD_OF_QUEUE_LIFE, field.ENFORCEMENT),
    Role.BASE_PORT0: _ADDRESS_BITS,
    Role.ENHANCED_PORT0: _ADDRESS_BITS | _LINK_BITS,
}
_ENABLED_FIELDS = (
    (field.WIDTH_ENABLED, field.WIDTH_SUPPORTED, 0x1F),
    (field.SPEED_ENABLED, field.SPEED_SUPPORTED, 0x7),
    (field.EXTENDED_ENABLED, field.EXTENDED_SUPPORTED, 0xF),
    (field.EXTENDED2_ENABLED, field.EXTENDED2_SUPPORTED, 0x3),
)
"""Each field that enables widths or speeds, with the field that says which are supported, and its valid bits."""
_EXTENDED_FIELDS = (field.EXTENDED_ENABLED, field.EXTENDED2_ENABLED)
_HIGHEST_LID_BYTE = MAX_UNICAST_LID >> 8
_EXTERNAL = Role.EXTERNAL  # looking a member up is slow


@functools.cache
def at_power_on(role: Role, data_lanes: int, width: int, speed: Speed) -> bytes:
    """Describe a port that supports `width`, `speed` and everything below them. Only port 0 of a switch is up."""
    base, extended, extended2 = field.SPEED_CODES[speed]
    widths = sum(code for lanes, code in field.WIDTH_CODES.items() if lanes in (1, min(4, width), width))
    lanes_code = min(code for code, lanes in field.DATA_LANES.items() if lanes >= data_lanes)
    values = {
        field.WIDTH_SUPPORTED: widths,
        field.WIDTH_ENABLED: widths,
        field.SPEED_SUPPORTED: 2 * base - 1,  # the speed's own bit, and all lower bits
        field.SPEED_ENABLED: 2 * base - 1,
        field.EXTENDED_SUPPORTED: max(0, 2 * extended - 1),
        field.EXTENDED_ENABLED: max(0, 2 * extended - 1),
        field.EXTENDED2_SUPPORTED: extended2,
        field.EXTENDED2_ENABLED: extended2,
        field.STATE: PortState.DOWN,
        field.PHYSICAL_STATE: field.PHYSICAL_POLLING,
        field.LINK_DOWN_DEFAULT: field.PHYSICAL_POLLING,
        field.NEIGHBOUR_MTU: field.MTU_4096,
        field.MTU_CAPACITY: field.MTU_4096,
        field.VL_CAPACITY: lanes_code,
        field.VL_ARBITRATION_HIGH_CAPACITY: max(8, data_lanes),
        field.VL_ARBITRATION_LOW_CAPACITY: max(8, data_lanes),
        field.OPERATIONAL_VLS: lanes_code,  # OpenSM's lash engine reads this field before OpenSM has set it
    }
    if role is Role.EXTERNAL:
        values[field.HEAD_OF_QUEUE_LIFE] = _NEVER_DISCARD
    else:
        values[field.GID_PREFIX] = field.DEFAULT_GID_PREFIX
        values[field.CAPABILITIES] = _CAPABILITIES
        values[field.CAPABILITIES2] = _CAPABILITIES2
        values[field.GUID_CAPACITY] = 32
        values[field.RESPONSE_TIME] = 16  # 4.096 us times 2 to this power, so 268 ms
    info = with_fields(bytes(64), values | _rate_fields(width, speed))
    if role in (Role.HOST, Role.EXTERNAL):
        return info
    state = PortState.ACTIVE if role is Role.BASE_PORT0 else PortState.INIT
    return with_fields(info, {field.STATE: state, field.PHYSICAL_STATE: field.PHYSICAL_LINK_UP})


@functools.lru_cache(maxsize=1024)
def after_link_up(info: bytes, width: int, speed: Speed) -> bytes:
    up = {field.STATE: int(PortState.INIT), field.PHYSICAL_STATE: field.PHYSICAL_LINK_UP}
    return with_fields(info, up | _rate_fields(width, speed))


def negotiated(infos: tuple[bytes, bytes], width: int, speed: Speed) -> tuple[int, Speed]:
    """Return the best width and speed, up to the cable's, that a manager has disabled at neither end."""
    a, b = infos
    off_widths, off_speeds, off_extended, off_extended2 = (
        supported.read(a) & ~enabled.read(a) | supported.read(b) & ~enabled.read(b)
        for enabled, supported, _ in _ENABLED_FIELDS
    )
    slower = (each for each in reversed(Speed) if each < speed and each is not Speed.FDR10)

    def is_turned_off(each: Speed) -> bool:
        base, extended, extended2 = field.SPEED_CODES[each]
        return bool(extended & off_extended or extended2 & off_extended2) if extended else bool(base & off_speeds)

    return (
        next((lanes for lanes in (width, min(4, width)) if not field.WIDTH_CODES[lanes] & off_widths), 1),
        next((each for each in (speed, *slower) if not is_turned_off(each)), Speed.SDR),
    )


def after_link_down(info: bytes) -> bytes:
    physical = field.PHYSICAL_DISABLED if is_disabled(info) else field.PHYSICAL_POLLING
    return with_fields(info, {field.STATE: PortState.DOWN, field.PHYSICAL_STATE: physical})


def is_disabled(info: bytes) -> bool:
    return field.PHYSICAL_STATE.read(info) == field.PHYSICAL_DISABLED


def after_set(info: bytes, request: bytes, role: Role) -> tuple[bytes, bool] | None:
    """Return the new PortInfo and whether the link must train again, or None if the request is not valid."""
    if role is _EXTERNAL:
        return _after_link_settings(info, request, role)
    addresses, _, lease, settings = field.split_end_port(request)
    _, read_only, _, held = field.split_end_port(info)
    if addresses[LID_AT] > _HIGHEST_LID_BYTE or addresses[SM_LID_AT] > _HIGHEST_LID_BYTE:
        return None
    result = _after_end_port_settings(held, settings, role)
    if result is None:
        return None
    after, must_retrain = result
    return addresses + read_only + lease + after, must_retrain


@functools.lru_cache(maxsize=1024)
def _after_end_port_settings(info: bytes, request: bytes, role: Role) -> tuple[bytes, bool] | None:
    """This is `after_set` for the bytes from LocalPortNum on. They hold no address, so they are worth caching."""
    result = _after_link_settings(info.rjust(64, b"\0"), request.rjust(64, b"\0"), role)
    return result and (result[0][LOCAL_PORT_AT:], result[1])


@functools.lru_cache(maxsize=4096)
def _after_link_settings(info: bytes, request: bytes, role: Role) -> tuple[bytes, bool] | None:
    writable = _WRITABLE_BITS[role]
    merged = (int.from_bytes(info) & ~writable | int.from_bytes(request) & writable).to_bytes(64)
    if role is Role.BASE_PORT0:  # it has no link to configure
        return merged, False
    state = field.STATE.read(request)
    physical = field.PHYSICAL_STATE.read(request)
    if state and (state not in _ALLOWED_FROM or field.STATE.read(info) not in _ALLOWED_FROM[PortState(state)]):
        return None
    if physical > field.PHYSICAL_DISABLED or (physical and state > PortState.DOWN):
        return None
    if not 1 <= field.NEIGHBOUR_MTU.read(request) <= field.MTU_CAPACITY.read(info):
        return None
    if field.OPERATIONAL_VLS.read(request) > field.VL_CAPACITY.read(info) or field.LINK_DOWN_DEFAULT.read(request) > 2:
        return None
    changes = _enabled_settings(info, request)
    if changes is None:
        return None
    for each in (field.OPERATIONAL_VLS, field.LINK_DOWN_DEFAULT):
        if wanted := each.read(request):  # 0 means "no change"
            changes[each] = wanted
    if state > PortState.DOWN:
        changes[field.STATE] = state
    retrain = role is not Role.ENHANCED_PORT0 and (state == PortState.DOWN or physical != 0)
    if retrain and physical:
        changes[field.PHYSICAL_STATE] = physical
    return with_fields(merged, changes), retrain


def _enabled_settings(info: bytes, request: bytes) -> dict[Field, int] | None:
    """Return the widths and speeds that a request enables, or None if it holds an unknown code.

    A request may enable more than the port supports. A fabric file tells only the rate at which a cable runs, so the
    real port may well support more than the emulated one.
    """
    changes = {}
    for enabled, supported, valid_bits in _ENABLED_FIELDS:
        wanted = enabled.read(request)
        all_ones = (1 << enabled.bits) - 1
        if wanted == all_ones:
            changes[enabled] = supported.read(info)
        elif wanted == all_ones - 1 and enabled in _EXTENDED_FIELDS:  # this code disables the extended speeds
            changes[enabled] = 0
        elif wanted & ~valid_bits:
            return None
        elif wanted:
            changes[enabled] = wanted
    return changes


def _rate_fields(width: int, speed: Speed) -> dict[Field, int]:
    fields = (field.WIDTH_ACTIVE, field.SPEED_ACTIVE, field.EXTENDED_ACTIVE, field.EXTENDED2_ACTIVE)
    return dict(zip(fields, (field.WIDTH_CODES[width], *field.SPEED_CODES[speed]), strict=True))
