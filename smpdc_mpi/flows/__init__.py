"""What a program is written with: flows, references, targets, values and sources."""
