"""How the lanes of a port divide its rate, by its arbitration tables, when all packets have one size."""

import functools
from collections.abc import Sequence

import numpy as np

from emu.base.limits import SERVICE_LEVELS
from emu.fabric.tables import ArbitrationTables
from emu.verify.choices import Amounts
from emu.verify.wiring import Flags

_WEIGHT_UNIT_BYTES = 64
_HIGH_LIMIT_UNIT_BYTES = 4096
_NO_HIGH_LIMIT = 255


class LaneShares:
    """Of some ports. Arrays are by [port, lane], and rates are parts of the port's."""

    def __init__(self, tables: Sequence[ArbitrationTables | None], packet_bytes: int) -> None:
        turns_of = functools.cache(functools.partial(_turns, packet_units=-(-packet_bytes // _WEIGHT_UNIT_BYTES)))
        high, low, low_share = zip(*map(turns_of, tables), strict=True)
        self._high: Amounts = np.array(high)
        self._low: Amounts = np.array(low)
        self._low_share: Amounts = np.array(low_share)[:, None]

    def allowances(self, demands: Amounts) -> Amounts:
        """What each lane would get if it always had a packet, while the others ask for these rates."""
        allowed = np.zeros_like(demands)
        for lane in np.flatnonzero(demands.any(axis=0)):
            greedy = demands.copy()
            greedy[:, lane] = np.inf
            allowed[:, lane] = self._served(greedy)[:, lane]
        return allowed

    def _served(self, demands: Amounts) -> Amounts:
        """What a lane does not need goes to the others, so each round satisfies a lane or fills the port."""
        served = np.zeros_like(demands)
        for _ in range(np.count_nonzero(demands.any(axis=0))):
            wanted = demands - served
            shares = self._shares(wanted > 1e-12)
            enough = np.divide(wanted, shares, out=np.full_like(wanted, np.inf), where=shares > 0).min(axis=1)
            served += shares * np.minimum(enough, 1 - served.sum(axis=1))[:, None]
        return served

    def _shares(self, is_waiting: Flags) -> Amounts:
        high, low = self._high * is_waiting, self._low * is_waiting
        high_total, low_total = high.sum(axis=1, keepdims=True), low.sum(axis=1, keepdims=True)
        low_share = np.where(high_total > 0, self._low_share * (low_total > 0), 1.0)
        shares: Amounts = (1 - low_share) * high / high_total.clip(min=1) + low_share * low / low_total.clip(min=1)
        return shares


def _turns(tables: ArbitrationTables | None, packet_units: int) -> tuple[Amounts, Amounts, float]:
    """Each lane's packets in a round of the high table and of the low one, and the low one's share if both are busy."""
    if tables is None:
        return np.zeros(SERVICE_LEVELS), np.ones(SERVICE_LEVELS), 1.0
    high, low = np.zeros((2, SERVICE_LEVELS))
    for packets, entries in ((high, tables.high), (low, tables.low)):
        for lane, weight in entries:
            packets[lane % SERVICE_LEVELS] += -(-weight // packet_units)  # a packet that has begun is finished
    if tables.high_limit == _NO_HIGH_LIMIT:
        return high, low, 0.0
    limit_units = tables.high_limit * _HIGH_LIMIT_UNIT_BYTES // _WEIGHT_UNIT_BYTES
    return high, low, 1 / (1 + max(1, -(-limit_units // packet_units)))
