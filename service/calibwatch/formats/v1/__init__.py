"""Format 1, which release 0.1.0 wrote. It is frozen: nothing here may change, or import working state."""
