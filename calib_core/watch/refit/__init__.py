"""Which map should be served: candidates, what they have earned, and the versions."""
