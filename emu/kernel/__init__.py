"""Virtual time on trio: one event heap, actor tasks and waits that can be named."""
