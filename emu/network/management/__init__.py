"""How management packets cross the cables."""
