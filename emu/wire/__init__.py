"""The layouts of packets and attributes, with every byte offset. Nothing here holds state."""
