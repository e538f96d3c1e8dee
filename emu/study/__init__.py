"""Many runs: studies and the hunt."""
