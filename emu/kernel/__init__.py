"""Virtual time on trio: one event heap, mailboxes, and waits that can be named."""
