"""The recipe of the electricity paper, and its inputs for the simulated city."""
