"""Routes for the *further* LIDs of a port: those beyond its base LID, when its LMC is above 0.

`ranges.py` is the way in. `trees.py` grows a tree of paths to each further LID, among the channels that `rules.py`
allows. Both start from the *base tree*, the engine's paths to the port's base LID (`base_paths.py`).
"""
