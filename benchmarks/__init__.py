"""Our speed beside mhsmm's and TMB's: `python -m benchmarks --help`."""
