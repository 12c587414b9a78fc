"""An example plug-in for finegrid: one model and one covariate kind."""
