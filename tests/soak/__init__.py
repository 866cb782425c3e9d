"""A long run of two daemons under writes, reads and faults. CONTRIBUTING.md says how to start it."""
