"""What a port's PortInfo is at power-on, and how links and SMPs change it. All pure, so results can be shared."""

import enum
import functools
import operator

from emu.base.enums import PortState, Speed
from emu.base.limits import MAX_UNICAST_LID
from emu.wire import port_info as field
from emu.wire.port_info import LID_AT, LOCAL_PORT_AT, MANAGER_LID_AT, Field, with_fields


class Role(enum.IntEnum):
    HOST = enum.auto()
    EXTERNAL = enum.auto()
    BASE_PORT0 = enum.auto()
    ENHANCED_PORT0 = enum.auto()


# Traps, SL mapping, system GUID, extended speeds, second mask, trap 144.
_CAPABILITIES = 0x08 | 0x40 | 0x800 | 0x4000 | 0x8000 | 0x400000
# Two lanes wide, HDR, NDR, second extended speeds, XDR.
_CAPABILITIES2 = 0x10 | 0x20 | 0x400 | 0x800 | 0x1000
_NEVER_DISCARD = 31

_ALLOWED_FROM = {
    PortState.DOWN: frozenset(PortState),
    PortState.ARMED: frozenset({PortState.INIT}),
    PortState.ACTIVE: frozenset({PortState.ARMED}),
}
"""The states that a manager may ask for, each with those that the port must be in."""


def _mask(*fields: Field) -> int:
    return functools.reduce(operator.or_, (each.mask for each in fields))


_ADDRESS_BITS = _mask(
    field.M_KEY, field.GID_PREFIX, field.LID, field.MANAGER_LID, field.M_KEY_LEASE, field.M_KEY_PROTECTION,
    field.LMC, field.MANAGER_SL, field.M_KEY_VIOLATIONS, field.OTHER_KEY_VIOLATIONS, field.SUBNET_TIMEOUT,
)  # fmt: skip
_LINK_BITS = _mask(field.NEIGHBOUR_MTU, field.VL_HIGH_LIMIT, field.ERROR_THRESHOLDS)
_WRITABLE_BITS = {
    Role.HOST: _ADDRESS_BITS | _LINK_BITS,
    Role.EXTERNAL: _LINK_BITS | _mask(field.VL_STALL_COUNT, field.HEAD_OF_QUEUE_LIFE, field.ENFORCEMENT),
    Role.BASE_PORT0: _ADDRESS_BITS,
    Role.ENHANCED_PORT0: _ADDRESS_BITS | _LINK_BITS,
}
_ENABLED_FIELDS = (
    (field.WIDTH_ENABLED, field.WIDTH_SUPPORTED),
    (field.SPEED_ENABLED, field.SPEED_SUPPORTED),
    (field.EXTENDED_ENABLED, field.EXTENDED_SUPPORTED),
    (field.EXTENDED2_ENABLED, field.EXTENDED2_SUPPORTED),
)
_KNOWN_BITS = {
    field.WIDTH_ENABLED: 0x1F, field.SPEED_ENABLED: 0x7, field.EXTENDED_ENABLED: 0xF, field.EXTENDED2_ENABLED: 0x3,
}  # fmt: skip
_EXTENDED_FIELDS = (field.EXTENDED_ENABLED, field.EXTENDED2_ENABLED)
_HIGHEST_LID_BYTE = MAX_UNICAST_LID >> 8
_EXTERNAL = Role.EXTERNAL  # looking a member up is slow


@functools.cache
def at_power_on(role: Role, data_lanes: int, width: int, speed: Speed) -> bytes:
    """A port that supports `width` and `speed` and everything below them. Only port 0 of a switch is up."""
    base, extended, extended2 = field.SPEED_CODES[speed]
    widths = sum(code for lanes, code in field.WIDTH_CODES.items() if lanes in (1, min(4, width), width))
    lanes_code = min(code for code, lanes in field.DATA_LANES.items() if lanes >= data_lanes)
    values = {
        field.WIDTH_SUPPORTED: widths,
        field.WIDTH_ENABLED: widths,
        field.SPEED_SUPPORTED: 2 * base - 1,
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
        field.OPERATIONAL_VLS: lanes_code,  # OpenSM's lash counts these before it has set any
    }
    if role is Role.EXTERNAL:
        values[field.HEAD_OF_QUEUE_LIFE] = _NEVER_DISCARD
    else:
        values[field.GID_PREFIX] = field.DEFAULT_GID_PREFIX
        values[field.CAPABILITIES], values[field.CAPABILITIES2] = _CAPABILITIES, _CAPABILITIES2
        values[field.GUID_CAPACITY], values[field.RESPONSE_TIME] = 32, 16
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
    """The best rate, up to the cable's, that neither end has been told to avoid."""
    widths, speeds, extended, extended2 = (
        functools.reduce(operator.or_, (supported.read(info) & ~enabled.read(info) for info in infos))
        for enabled, supported in _ENABLED_FIELDS
    )
    slower = (each for each in reversed(Speed) if each < speed and each is not Speed.FDR10)

    def is_avoided(each: Speed) -> bool:
        base, more, more2 = field.SPEED_CODES[each]
        return bool(more & extended or more2 & extended2 if more else base & speeds)

    return (
        next((lanes for lanes in (width, min(4, width)) if not field.WIDTH_CODES[lanes] & widths), 1),
        next((each for each in (speed, *slower) if not is_avoided(each)), Speed.SDR),
    )


def after_link_down(info: bytes) -> bytes:
    physical = field.PHYSICAL_DISABLED if is_disabled(info) else field.PHYSICAL_POLLING
    return with_fields(info, {field.STATE: PortState.DOWN, field.PHYSICAL_STATE: physical})


def is_disabled(info: bytes) -> bool:
    return field.PHYSICAL_STATE.read(info) == field.PHYSICAL_DISABLED


def after_set(info: bytes, request: bytes, role: Role) -> tuple[bytes, bool] | None:
    """The new PortInfo and whether the link must train again, or None if the request is not valid."""
    if role is _EXTERNAL:
        return _after_link_settings(info, request, role)
    addresses, _, lease, settings = field.split_end_port(request)
    _, read_only, _, held = field.split_end_port(info)
    if addresses[LID_AT] > _HIGHEST_LID_BYTE or addresses[MANAGER_LID_AT] > _HIGHEST_LID_BYTE:
        return None
    result = _after_end_port_settings(held, settings, role)
    return result and (addresses + read_only + lease + result[0], result[1])


@functools.lru_cache(maxsize=1024)
def _after_end_port_settings(info: bytes, request: bytes, role: Role) -> tuple[bytes, bool] | None:
    """Takes and gives what follows the addresses. Without those most ports are alike, and so are the requests."""
    result = _after_link_settings(info.rjust(64, b"\0"), request.rjust(64, b"\0"), role)
    return result and (result[0][LOCAL_PORT_AT:], result[1])


@functools.lru_cache(maxsize=4096)
def _after_link_settings(info: bytes, request: bytes, role: Role) -> tuple[bytes, bool] | None:
    writable = _WRITABLE_BITS[role]
    merged = (int.from_bytes(info) & ~writable | int.from_bytes(request) & writable).to_bytes(64)
    if role is Role.BASE_PORT0:
        return merged, False
    state, physical = field.STATE.read(request), field.PHYSICAL_STATE.read(request)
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
    # In these fields 0 means "no change".
    changes |= {
        each: each.read(request) for each in (field.OPERATIONAL_VLS, field.LINK_DOWN_DEFAULT) if each.read(request)
    }
    if state > PortState.DOWN:
        changes[field.STATE] = state
    retrain = role is not Role.ENHANCED_PORT0 and (state == PortState.DOWN or physical != 0)
    if retrain and physical:
        changes[field.PHYSICAL_STATE] = physical
    return with_fields(merged, changes), retrain


def _enabled_settings(info: bytes, request: bytes) -> dict[Field, int] | None:
    """A dump tells only what a cable runs at, and the real port may well support more. So more can be enabled."""
    changes = {}
    for enabled, supported in _ENABLED_FIELDS:
        wanted, all_ones = enabled.read(request), (1 << enabled.bits) - 1
        if wanted == all_ones:
            changes[enabled] = supported.read(info)
        elif wanted == all_ones - 1 and enabled in _EXTENDED_FIELDS:  # turns them off
            changes[enabled] = 0
        elif wanted & ~_KNOWN_BITS[enabled]:
            return None
        elif wanted:
            changes[enabled] = wanted
    return changes


def _rate_fields(width: int, speed: Speed) -> dict[Field, int]:
    speed_fields = (field.SPEED_ACTIVE, field.EXTENDED_ACTIVE, field.EXTENDED2_ACTIVE)
    return dict(zip(speed_fields, field.SPEED_CODES[speed], strict=True)) | {
        field.WIDTH_ACTIVE: field.WIDTH_CODES[width]
    }
