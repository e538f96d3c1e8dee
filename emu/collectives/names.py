"""Open MPI's names for collectives, levels and components, what each component can serve, and emu's limits.

The index of a name in its tuple is its number in a rules file.
"""

from collections.abc import Collection

from emu.base.errors import UsageError

COLLECTIVES = (
    "allgather",
    "allgatherv",
    "allreduce",
    "alltoall",
    "alltoallv",
    "alltoallw",
    "barrier",
    "bcast",
    "exscan",
    "gather",
    "gatherv",
    "reduce",
    "reduce_scatter",
    "reduce_scatter_block",
    "scan",
    "scatter",
    "scatterv",
    "neighbor_allgather",
    "neighbor_allgatherv",
    "neighbor_alltoall",
    "neighbor_alltoallv",
    "neighbor_alltoallw",
)

LEVELS = INTRA_NODE, INTER_NODE, GLOBAL = ("intra_node", "inter_node", "global_communicator")

RELEASED_COMPONENTS = ("self", "basic", "libnbc", "tuned", "sm", "adapt", "han")
COMPONENTS = ("self", "basic", "libnbc", "tuned", "sm", "shared", "adapt", "han")
"""The components as the `numeric` dialect of rules files numbers them.

`shared` was dropped before the first release.
"""

HAN_ALGORITHMS = {
    "bcast": ("default", "intra", "simple"),
    "reduce": ("default", "intra", "simple", "reproducible"),
    "allreduce": ("default", "intra", "simple", "reproducible"),
    "gather": ("default", "intra", "simple"),
    "scatter": ("default", "intra", "simple"),
    "allgather": ("default", "intra", "simple"),
    "barrier": ("default", "simple"),
}
"""The collectives that HAN splits into levels, each with the variants that a rule can name as `han @VARIANT`."""
EMULATED = (*HAN_ALGORITHMS, "alltoall")

DEFAULT_COMPONENTS = {INTRA_NODE: "tuned", INTER_NODE: "tuned", GLOBAL: "han"}
DEFAULT_SEGMENT_BYTES = 64 << 10
DEFAULT_MESSAGE_BYTES = 1024
FALLBACK_COMPONENT = "tuned"
"""Open MPI uses it when HAN is absent, and so also when the chosen component cannot serve a call."""

MAX_RULES_FILE_BYTES = 4 << 20
MAX_RANKS = 65_536
MAX_RANKS_PER_HOST = 1024
MAX_ALLTOALL_RANKS = 1024
MAX_CALL_BYTES = 512 << 20
"""The limit on the buffers of all the ranks of one call, together."""
MAX_CALL_SEGMENTS = 1 << 20
"""The limit on ranks times pipeline segments."""

_SHARED_MEMORY_COLLECTIVES = ("bcast", "reduce", "allreduce", "barrier")
_ONLY_COLLECTIVES = {
    "adapt": ("bcast", "reduce"),
    "sm": _SHARED_MEMORY_COLLECTIVES,
    "shared": _SHARED_MEMORY_COLLECTIVES,
}


def obstacle(component: str, collective: str, level: str) -> str | None:
    """Why a component cannot serve a collective at a level, or None if it can."""
    if component == "self":
        return "self serves only a communicator of one rank"
    if component == "libnbc":
        return "libnbc has no blocking collectives"
    if component == "han" and level != GLOBAL:
        return f"han is active only at {GLOBAL}"
    if component in ("sm", "shared") and level != INTRA_NODE:
        return f"{component} is not active on a communicator that spans nodes"
    if collective not in _ONLY_COLLECTIVES.get(component, COLLECTIVES):
        return f"{component} has no {collective}"
    return None


def require_name(name: str, known: Collection[str], what: str) -> str:
    if name not in known:
        raise UsageError(f'no {what} is named "{name}"; choose from {", ".join(known)}')
    return name
