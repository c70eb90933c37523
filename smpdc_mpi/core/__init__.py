"""The protocol as plain state machines: no I/O, no clock, and batches stay opaque."""
