"""`bayes` under a likelihood of counts: a rate per cell, summed inside the likelihood."""
