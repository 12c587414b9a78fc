"""The papers' recipes, sweeps of any variants, and the simulated city."""
