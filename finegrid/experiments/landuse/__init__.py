"""`finegrid landuse`: the run, its report, and its inputs from the simulated city."""
