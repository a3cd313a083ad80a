"""Real services that tests and benchmarks start for themselves, on loopback."""
