"""Flows beside pools and resident workers: `python -m experiments.v1 --help`."""
