"""Map, compare, aggregate and score: each computes a result, which a run folder keeps."""
