"""The Model interface and the models behind it."""
