"""The corpus farm: a program on the public names, which `smpdc farm` runs."""
