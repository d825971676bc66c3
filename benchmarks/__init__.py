"""Timings of eirm beside other programs. Run ``python -m benchmarks --help``."""
