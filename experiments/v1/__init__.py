"""Paper 01's V1 experiment: `python -m experiments.v1 --help`."""
