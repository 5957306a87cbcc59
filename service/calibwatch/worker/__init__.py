"""Drives the engine from the store: leases, reading the log, checkpoints, and answers to queries."""
