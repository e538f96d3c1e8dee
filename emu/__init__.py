"""A deterministic InfiniBand fabric emulator."""
