"""A kind of covariate, and what surrounds every kind: reading once, naming and caching."""

import threading
from abc import abstractmethod
from dataclasses import asdict, astuple, replace
from functools import cached_property
from typing import Any

import numpy as np
from pydantic import Field

from finegrid.core.arrays import Floats
from finegrid.core.grid import Grid
from finegrid.core.layers import Layer
from finegrid.core.times import Times
from finegrid.core.units import Units
from finegrid.covariates.identity import fingerprints_of, identity
from finegrid.covariates.site import StudyArea
from finegrid.io.fingerprint import fingerprint
from finegrid.io.keys import Keys
from finegrid.runtime.cache import Cache
from finegrid.runtime.errors import InputError
from finegrid.runtime.hashing import digest, source_of
from finegrid.runtime.messages import recording, repeat
from finegrid.runtime.shared import Shared

Layers = dict[Layer, Floats]


class Covariate(Keys):
    """A kind of covariate. Its fields are the keys of a `[covariates.NAME]` table."""

    set: str | None = Field(
        None, description="Entries with one `set` enter an ablation together. By default, the name."
    )

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        # Hashed now: its file may be edited while this version of the class is still in use.
        source_of(cls)

    def read(self, site: StudyArea) -> Any:
        """Read the inputs, once. `layers` gets what this returns, and must not change it."""
        return site

    @abstractmethod
    def layers(self, window: Grid, data: Any) -> Layers:
        """The same layers for any window of the grid. `Layer("")` takes the entry's own name."""

    def bind(self, name: str, units: Units, grid: Grid, times: Times) -> "BoundCovariate":
        """This covariate in one study, as a source of layers."""
        return BoundCovariate(self, StudyArea(name, units.geometry.to_crs(grid.crs), grid, times))


class BoundCovariate(Shared):
    """Gives the layers of a window from the cache, and reads its inputs only on a miss."""

    def __init__(self, covariate: Covariate, site: StudyArea) -> None:
        self.covariate, self.site, self.name = covariate, site, site.name
        self.fingerprints = fingerprints_of(covariate)
        self._cache = Cache.default()
        self._lock = threading.Lock()
        self._data: list[Any] = []
        # What reading the inputs said and found, once it has been read or recalled.
        self._account: dict[str, Any] | None = None

    def __call__(self, window: Grid) -> Layers:
        key = self._identity and digest(self._identity, window.transform[:6], window.shape)
        if key and (entry := self._cache.load(key)):
            header, arrays = entry
            self._recall(header["account"])
            repeat(header["messages"])
            return dict(zip((Layer(**each) for each in header["layers"]), arrays, strict=True))
        data = self.read()
        with recording() as messages:
            layers = self._named(self.covariate.layers(window, data), window)
        if key and self.site.worth_caching:
            described = [asdict(layer) for layer in layers]
            header = {"account": self._account, "messages": messages, "layers": described}
            self._cache.store(key, header, list(layers.values()))
        return layers

    def describe(self) -> dict[str, Any]:
        """The inputs' `crs`, their `features` or `bands`, and the share `covered`."""
        if self._account is None:
            self.read()
        assert self._account is not None
        return self._account["facts"]

    def __getstate__(self) -> dict[str, Any]:
        return self.__dict__ | {"_lock": None, "_data": []}

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__ = state | {"_lock": threading.Lock()}

    @cached_property
    def _identity(self) -> str | None:
        """All that the layers depend on, apart from the window. None if that cannot be known."""
        own, site = identity(self.covariate, self.fingerprints), self.site
        grid = site.grid.crs.to_wkt(), site.grid.transform[:6], site.grid.shape
        return own and digest(own, self.name, fingerprint(site.units), grid, astuple(site.times))

    def read(self) -> Any:
        """What the kind's `read` returns. It runs once."""
        with self._lock:
            if not self._data:
                with recording() as messages:
                    self._data = [self.covariate.read(self.site)]
                self._account = {"messages": messages, "facts": self.site.facts}
            return self._data[0]

    def _recall(self, account: dict[str, Any]) -> None:
        with self._lock:
            if self._account is None:
                self._account = account
                repeat(account["messages"])

    def _named(self, layers: Layers, window: Grid) -> Layers:
        named = {}
        for layer, values in layers.items():
            name = ".".join(filter(None, (self.name, layer.name)))
            shape = (len(self.site.times),) * layer.timed + window.shape
            if np.shape(values) != shape:
                raise InputError(
                    f"{type(self.covariate).__name__}.layers gave {name!r} the shape "
                    f"{np.shape(values)}. It should be {shape}, and `timed` says if it has steps."
                )
            layer = replace(layer, name=name, set=self.covariate.set or self.name)
            named[layer] = np.asarray(values, np.float32)
        if not named:
            raise InputError(f"{type(self.covariate).__name__}.layers gave {self.name!r} no layer.")
        return named
