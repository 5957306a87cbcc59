"""When a label can be trusted for drift tests and refits."""
