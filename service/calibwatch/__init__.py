"""calibwatch keeps the probabilities of production models honest."""
