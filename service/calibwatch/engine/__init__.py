"""From the log to decisions: join, settle, count into windows, watch for drift.

The engine is deterministic and does no I/O. Receipt times, clock ticks, settings and operators' commands
all reach it as records of the log, so the same log gives the same decisions however it is read.
"""
