"""Service times as real firmware has them: uneven between switches, and now and then very long."""

import math

import attrs

from emu.base.randomness import Stream
from emu.network.hardware import Pace

_SLOWNESS = (1, 2, 4, 8, 16)
_MEAN_SLOWNESS = sum(_SLOWNESS) / len(_SLOWNESS)
_BITS = 20


def with_jitter(pace: Pace, mean_ns: int, seed: int, guid: int) -> Pace:
    """One switch's pace. Over all switches and requests, the time that is added averages `mean_ns`.

    It follows Pareto's law with shape 2: one request in a hundred takes 9 times its switch's mean or more, and none
    more than 1,023 times. A square root, unlike a logarithm, is rounded alike on every machine.
    """
    stream, usual_ns = Stream(seed, f"jitter of {guid}"), pace.service_ns
    own_mean_ns = mean_ns * stream.choice(_SLOWNESS) / _MEAN_SLOWNESS

    def service_ns() -> int:
        return usual_ns() + int(own_mean_ns * (math.sqrt((1 << _BITS) / (stream.bits(_BITS) + 1)) - 1))

    return attrs.evolve(pace, service_ns=service_ns)
