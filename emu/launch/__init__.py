"""Each kind of manager, started behind the judge's one interface. Nothing else in emu tells the kinds apart."""
