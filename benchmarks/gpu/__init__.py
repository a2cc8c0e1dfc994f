"""Everything that can be checked only on a GPU: python -m benchmarks.gpu."""
