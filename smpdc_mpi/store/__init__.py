"""The run directory: ledger, packs, clean-up and the read-only view."""
