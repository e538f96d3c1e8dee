"""What hosts send: reliable messages and multicast datagrams."""
