"""The only place that opens users' files or writes maps."""
