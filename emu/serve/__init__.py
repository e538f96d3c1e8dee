"""Serves a fabric to real managers and tools on the wall clock, by ibsim's socket protocol.

`session` is the `emu serve` command, and `server` the same from Python. Beneath them, `gateway` moves MADs between the
fabric and the sockets of `protocol`, `console` takes commands, and `judgement` gives the verdict.
"""
