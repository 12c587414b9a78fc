"""`finegrid landuse`: the study file, the run, and its inputs from the simulated city."""
