"""The four ports simulated, with faults and checkers."""
