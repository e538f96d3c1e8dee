"""The data path: forwarding, credits, queues and deadlocks.

- Packet: LRH, BTH, DETH, payload, ICRC and VCRC: 34 bytes and padding on top of the payload. `corrupt` flips one bit,
  and the receiving host's check drops the packet. The VCRC is a stand-in over the headers.
- Link: Its width times its speed, plus 120 ns for the cable and the switch. Switches cut through.
- Forwarding: By the LFT and the SL-to-VL table held when the packet's head arrives, between Active ports, within the
  MTU and the operational lanes. A packet in a forwarding loop is dropped after 512 hops.
- Adaptation: Where its LID has a port group, a packet takes the Active member with the shortest queue.
  It then keeps that port, however long it waits.
- Credits: For each lane, in units of 64 bytes. A switch's input buffer holds 4 full packets, and more where a fast link
  needs it to stay busy. Packets queue by output and lane; the arbiter chooses a lane whenever the link is free.
- Management: Its packets cross the same cables, but wait in no data queue.
- Host: Takes packets as fast as they come. Its send queue is unbounded, and ACKs jump it.
- Deadlock: A queue that has not moved for 100 us is searched. A cycle is reported, as a `deadlock` event, only if no
  link in it can ever send.
- Lifetime: A switch drops the packet at the head of a queue after the port's head-of-queue lifetime, which the manager
  sets to 1.07 s between switches. If the cycle fills again, that is another deadlock.
- Paths: A host gets each peer's LID and SL by a PathRecord query. It asks again when the manager reports new routes, or
  when its packets go unanswered. Known paths keep working without a manager.
- Counters: `net.counters(port)`: packets and bytes each way, `discards`, `expired`, `receive_errors`, `relay_errors`,
  `wait_ns`.
"""
