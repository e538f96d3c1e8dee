"""The data path: forwarding, credits, queues and deadlocks."""
