"""The files that describe a fabric. `load` tells the formats apart, and each reader fills in a `draft.Draft`."""
