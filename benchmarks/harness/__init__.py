"""What an area's file needs to describe its benchmarks."""

from benchmarks.harness import workloads
from benchmarks.harness.cases import Case, Memory
from benchmarks.harness.peers import Local, Python, R

__all__ = ["Case", "Local", "Memory", "Python", "R", "workloads"]
