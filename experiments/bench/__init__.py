"""The product beside its peers: `python -m experiments.bench --help`."""
