"""Routes for the further LIDs that ports have with an LMC above 0."""
