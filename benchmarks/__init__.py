"""Speed and accuracy benchmarks. Run them with `make bench`."""
