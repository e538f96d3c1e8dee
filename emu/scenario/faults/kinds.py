"""The faults that strike one cable or one node. The hunt draws them from this table, and the console offers them."""

from collections.abc import Mapping
from typing import Literal, NamedTuple, TypeAlias

Settings: TypeAlias = Mapping[str, tuple[int | float | str, ...]]


class FaultKind(NamedTuple):
    verb: str
    """The method of `Subnet`."""
    target: Literal["cable", "node"]
    summary: str
    settings: Settings
    """Its keywords, each with values that are worth trying."""
    inverse: str | None = None
    inverse_summary: str = ""
    may_stay: bool = True
    """Whether a subnet can heal while the fault lasts."""
    is_block: bool = False


_BRIEF_S = (2e-6, 2e-5, 2e-4, 1e-3, 5e-3, 0.1, 0.3)
_RATES: Settings = {"width": (1,), "speed": ("SDR", "FDR10")}
_FLAPS: Settings = {"times": (1, 2, 3), "down_s": _BRIEF_S, "up_s": _BRIEF_S}

FAULT_KINDS = (
    FaultKind("cut", "cable", "break a cable where it lies", {}, "restore", "mend a cut or degraded cable"),
    FaultKind("degrade", "cable", "train a link at another rate", _RATES, "restore"),
    FaultKind("flap", "cable", "take a link down and up again", _FLAPS),
    FaultKind("crash", "node", "turn a node off; it forgets everything", {}, "revive", "turn it on again"),
    FaultKind("reboot", "node", "crash, wait, and revive", {"down_s": (0.0, 0.0, 1e-3)}),
    FaultKind("hang", "node", "its links stay up, but it answers nothing", {}, "resume", "end a hang", may_stay=False),
    FaultKind(
        "slow", "node", "answer SMPs slowly, and drop what the queue cannot hold",
        {"service_s": (1e-4, 0.01, 0.06, 0.3), "queue": (0, 1, 8)}, is_block=True,
    ),
)  # fmt: skip
