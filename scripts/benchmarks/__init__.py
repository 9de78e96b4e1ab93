"""The sections of scripts/bench.py. Each has a `measure(run)` that prints its tables."""
