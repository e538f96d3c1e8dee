"""The limits that docs/limits.md explains, and constants of the InfiniBand specification."""

MAX_UNICAST_LID = 0xBFFF
MAX_PORTS = 254
MAX_DIRECTED_HOPS = 63
MAX_DATA_LANES = 15  # VL0 to VL14; in emu a lane is a virtual lane
MAX_LMC = 7
MAX_PARTITIONS_OF_A_PORT = 128
MAX_MULTICAST_GROUPS = 1024
MAX_HOP_WEIGHT = 255
MAX_TABLE_ENTRIES = 400_000_000  # switches times LIDs
MAX_FABRIC_FILE_BYTES = 128 << 20
MAX_GUID_FILE_BYTES = 16 << 20  # for every file of settings, not only GUID lists
MAX_LINE_CHARS = 1 << 16
MAX_SPEC_CHARS = 1024

NO_ROUTE = 255  # in an LFT, in place of a port number
SERVICE_LEVELS = 16
LFT_BLOCK_ENTRIES = 64
FULL_MTU_BYTES = 4096
FIRST_MULTICAST_LID = 0xC000
DEFAULT_PARTITION = 0x7FFF
PARTITION_BITS = 0x7FFF
"""The bits of a P_Key that name its partition. The top bit marks a full member."""
FULL_MEMBER = 0x8000  # the membership bit of a P_Key
DEFAULT_PKEY = DEFAULT_PARTITION | FULL_MEMBER
