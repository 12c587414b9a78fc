"""A study file's settings, and loading, checking and starting a study."""
