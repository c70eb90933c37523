"""The works as programs of the product. Each `finish` prints a report."""
