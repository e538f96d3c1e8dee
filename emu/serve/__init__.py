"""The ibsim socket protocol, for outside managers and tools."""
