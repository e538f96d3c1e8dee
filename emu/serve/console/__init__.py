"""The console: ibsim's commands, and emu's own."""
