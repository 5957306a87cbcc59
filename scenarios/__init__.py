"""What the tests and the benchmarks share: seeded streams, peers, and ways to run the engine and servers."""
