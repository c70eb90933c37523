"""The same works on other tools. Each file runs as `FILE FUNCTION ARGS` and prints a report."""
