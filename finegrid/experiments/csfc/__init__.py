"""The experiments of the CSFC paper, as a recipe for any study."""
