"""The later phases of a heavy sweep: deciding what the devices are to hold, and the SMPs that write it."""
