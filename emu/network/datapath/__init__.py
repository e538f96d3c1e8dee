"""The data path: forwarding, credits, queues and deadlocks.

- Packet: LRH, BTH, DETH, payload, ICRC and VCRC: 34 bytes and padding on top of the payload. `corrupt` flips one bit,
  and the receiving host's check drops the packet. The VCRC is simplified: it covers only the headers.
- Link: Its rate is its width times its speed. The cable and the switch add 120 ns. Switches cut through.
- Forwarding: A switch uses the LFT and the SL-to-VL table that it holds when the packet's head arrives. Both ends of a
  link must be Active, and the packet must fit the MTU and use an operational VL. A packet in a forwarding loop is
  dropped after 512 hops.
- Adaptation: If the DLID has a port group, the packet takes the group's Active port with the shortest queue.
  It then keeps that port, however long it waits.
- Credits: They are counted for each VL (lane), in units of 64 bytes. A switch's input buffer holds 4 full packets, and
  more where a fast link needs them to stay busy. Packets queue by output port and VL; the arbiter chooses a VL whenever
  the link is free.
- Management: MADs cross the same cables, but wait in no data queue.
- Host: Takes packets as fast as they come. Its send queue is unbounded, and ACKs go to the front of it.
- Deadlock: When a queue has not moved for 100 us, a search looks for a cycle of links that wait for each other. The
  cycle is reported, as a `deadlock` event, only if no link in it can ever send.
- Lifetime: A switch drops the packet at the head of a queue after the port's head-of-queue lifetime, which the manager
  sets to 1.07 s between switches. If the cycle fills again, that is another deadlock.
- Paths: A host gets each peer's LID and SL by a PathRecord query. It asks again when the manager reports new routes, or
  when its packets go unanswered. Known paths keep working without a manager.
- Counters: `net.counters(port)`: packets and bytes each way, `discards`, `expired`, `receive_errors`, `relay_errors`,
  `wait_ns`.
"""
