"""How software sends MADs, how devices send traps, and how both cross the cables."""
