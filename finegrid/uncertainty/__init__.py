"""How far the truth may lie from a map: errors, dispersion inside units, draws and summaries."""
