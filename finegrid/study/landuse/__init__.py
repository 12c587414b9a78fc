"""The second kind of study file, which classifies parcels."""
