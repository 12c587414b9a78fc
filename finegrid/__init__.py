"""Turn counts per polygon into fine grids."""
