"""How work is run: errors, messages, the cache, scratch files, clusters and plug-in names."""
