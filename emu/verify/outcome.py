"""How a path through the tables can end."""

import enum

MAX_PATH_HOPS = 63
"""The most switch-to-switch cables in a path. A subnet manager gives hosts no path record for a longer one."""

DROP_LANE = 15
"""VL15 is for management packets, so an SL that is mapped to it has its data dropped."""


class Outcome(enum.IntEnum):
    """The checker keeps these in byte arrays, in which any value but 0 is a failure."""

    DELIVERED = 0
    UNKNOWN = 1
    """The path meets an entry that a damaged or missing table leaves in doubt."""
    NO_LID = 2
    NO_ENTRY = 3
    UNCABLED_PORT = 4
    WRONG_PORT = 5
    """The packet is handed to a host, or to a switch's own port, that it is not for."""
    INACTIVE_CABLE = 6
    DROPPED = 7
    """The SL is mapped to VL15, which carries no data."""
    TOO_LONG = 8
    LOOP = 9
    ABOVE_TOP = 10
    """The LID is above a switch's LinearFDBTop."""
    LANE_OFF = 11
    """The SL is mapped to a lane that the sending port's OperationalVLs leaves off."""
    TOO_LARGE = 12
    """A full-size packet is larger than the sending port's NeighborMTU."""
    NO_WEIGHT = 13
    """The SL is mapped to a lane that neither of the sending port's arbitration tables gives a weight."""

    @property
    def key(self) -> str:
        """The name in JSON."""
        return self.name.lower()


REFUSED_BY_A_PORT = frozenset({Outcome.DROPPED, Outcome.LANE_OFF, Outcome.TOO_LARGE, Outcome.NO_WEIGHT})
"""The outcomes in which the route is whole, and a port will not send data along it. Management packets still pass."""
