"""Array kernels on grids: density, lines, regridding, distance, patches and texture."""
