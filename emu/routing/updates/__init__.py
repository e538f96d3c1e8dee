"""Going from the tables that the switches hold to new ones, while traffic flows."""
