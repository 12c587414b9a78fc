"""Turn counts per polygon into fine grids.

Names are imported on first use, so that the command line starts quickly.
"""

import lazy_loader

from finegrid.runtime.home import provide_folders as _provide_folders

_provide_folders()

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
