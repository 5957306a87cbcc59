"""What ``report`` and ``fit`` make of a file once it is read."""
