"""Kinds of node, states of a port and speeds of a link."""

import enum


class NodeKind(enum.IntEnum):
    """A switch, a host or a router, numbered as in NodeInfo."""

    HOST = 1
    SWITCH = 2
    ROUTER = 3


class PortState(enum.IntEnum):
    """PortInfo's `state`: `DOWN`, `INIT`, `ARMED` or `ACTIVE`."""

    DOWN = 1
    INIT = 2
    ARMED = 3
    ACTIVE = 4


class Speed(enum.IntEnum):
    """A link speed, whose value is the data rate of one physical lane in Mbit/s."""

    SDR = 2_000
    DDR = 4_000
    QDR = 8_000
    FDR10 = 10_000
    FDR = 13_636
    EDR = 25_000
    HDR = 50_000
    NDR = 100_000
    XDR = 200_000


WIDTHS = (1, 2, 4, 8, 12)
DEFAULT_WIDTH = 4
DEFAULT_SPEED = Speed.EDR
