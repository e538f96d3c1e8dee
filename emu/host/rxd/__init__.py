"""Reliable messages, RMA and atomics over unreliable datagrams, modelled on libfabric's RxD provider.

Where it differs from libfabric 1.17, each entry gives libfabric's behaviour and then emu's:

- A freed address can be lost, or its removal hang; the first address cannot be looked up. Here: the lowest free address
  is always reused, up to 1,048,575.
- An unknown address makes a send retry for ever, and a receive take any source. Here: it is an error.
- An unexpected message gets no ACK at window boundaries. Here: it is acknowledged like any other.
- With retry off, early packets can be stranded. Here: they are delivered in order.
- The back-off overflows, and the error comes early or never. Here: it comes after 52 transmissions, at 160,095 ms.
- After the retries run out, reads hang and the peer stays broken. Here: every pending operation fails, and the next
  operation starts a new handshake.
- A restarted peer is not detected. Here: it is noticed, and gets no old data.
- Truncation is silent, and completions name no source. Here: a truncated receive fails, and completions name their
  source.
- A bad key, range or permission blocks the peer. Here: a flag in the ACK refuses that one operation, and a NO_OP packet
  takes its sequence number.
- A send to a full queue can vanish. Here: it is refused, and `Endpoint.send` waits.
- A message is matched, and a write applied, from its first packet. Here: both happen when the last packet has come, so
  a sender that dies leaves nothing half done.
- Each packet is timed from its sending. Here: the timer starts when a packet that the peer must acknowledge has left
  the host, so a slow link causes no resend.
- The window is first learned from an ACK. Here: the RTS and the CTS carry it, in their flags.

A sender notices that its peer has rebooted at its second timeout in a row, when it repeats its RTS. `protocol.py`
explains how late packets from before a restart are kept out.
"""
