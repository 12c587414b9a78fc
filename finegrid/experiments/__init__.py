"""The study file, the runner, the papers' recipes and the simulated city."""
