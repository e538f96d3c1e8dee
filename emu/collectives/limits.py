"""The stated limits of rules files and collectives."""

MAX_RULES_FILE_BYTES = 4 << 20
MAX_RANKS = 65_536
MAX_RANKS_PER_HOST = 1024
MAX_ALLTOALL_RANKS = 1024
MAX_CALL_BYTES = 512 << 20
"""The buffers of all the ranks of one call, together."""
MAX_CALL_SEGMENTS = 1 << 20
"""Ranks times pipeline segments."""
