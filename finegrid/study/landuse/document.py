"""A land-use study: where its parcels, labels and attributes come from."""

import logging
from typing import Any, Self, get_args

import geopandas as gpd
import numpy as np
import pandas as pd
from pydantic import Field, model_validator

from finegrid.io.fingerprint import fingerprint
from finegrid.io.names import fold
from finegrid.parcels.attributes import parcel_attributes
from finegrid.parcels.cover import ClassifiedCover
from finegrid.parcels.extras import with_extras
from finegrid.parcels.labels import majority_labels
from finegrid.parcels.protocol import ClassifierSettings
from finegrid.runtime.errors import InputError
from finegrid.study.base import BaseStudy
from finegrid.study.landuse import settings

log = logging.getLogger(__name__)


class LandUseStudy(BaseStudy):
    """The contents of a land-use study file. In Python, any `path` may be an object in memory."""

    name: str = Field("Untitled land-use study", description="The title of the report.")
    seed: int = Field(0, ge=0, description="The seed of the split, the folds and the forests.")
    roads: settings.RoadSettings | None = None
    parcels: settings.ParcelSettings | None = None
    boundary: settings.VectorFile | None = None
    labels: settings.LabelSettings | None = None
    image: settings.ImageSettings | None = None
    landcover: settings.CoverSettings | None = None
    cover_samples: settings.Classed | None = None
    pois: settings.PoiSettings | None = None
    posts: settings.PostSettings | None = None
    extras: settings.ExtraSettings = settings.ExtraSettings.model_validate({})
    classifier: ClassifierSettings = ClassifierSettings.model_validate({})

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if (self.roads is None) == (self.parcels is None):
            raise ValueError(
                "Give the parcels once: as [roads] that enclose them, or as [parcels]."
            )
        if (self.labels is None) == (not (self.parcels and self.parcels.label)):
            raise ValueError("Give the labels once: as [labels], or as `label` under [parcels].")
        if self.cover_samples and (self.landcover or not self.image):
            raise ValueError("[cover_samples] classifies an [image], in place of a [landcover].")
        if not (self.image or self.landcover or self.pois or self.posts):
            raise ValueError("Give attributes: any of [image], [landcover], [pois] and [posts].")
        return self

    def labelled_parcels(self) -> tuple[gpd.GeoSeries, pd.DataFrame]:
        """The parcels by id, and their `label` and `purity`."""
        boundary = self.boundary.features("polygon").geometry if self.boundary else None
        if self.roads:
            parcels, names = self.roads.parcels(boundary), None
        else:
            assert self.parcels
            parcels, names = self.parcels.read()
            if boundary is not None:
                area = boundary.to_crs(parcels.crs).make_valid().union_all()
                parcels = parcels[parcels.representative_point().within(area)]
                if parcels.empty:
                    raise InputError("No parcel lies within the [boundary]. Check each `crs`.")
        if not self.labels:
            return parcels, pd.DataFrame({"label": names, "purity": np.nan}, parcels.index)
        regions, classes = self.labels.read("polygon")
        options: dict[str, Any] = {"min_cover": self.labels.min_cover, "source": regions.name}
        return parcels, majority_labels(parcels, regions.geometry, classes, **options)

    def attributes(self, parcels: gpd.GeoSeries) -> pd.DataFrame:
        """A row per parcel and a column per (group, attribute)."""
        inputs: dict[str, Any] = {}
        image = self.image.all_bands() if self.image else None
        if self.image:
            inputs |= {"image": self.image.near_infrared(), "glcm": self.image.glcm}
        if self.landcover:
            inputs["cover"] = self.landcover.read()
        elif image and self.cover_samples:
            if self._shares_source_with_labels(self.cover_samples):
                log.warning(
                    "[cover_samples] is read from the same data as the labels. If they share "
                    "features, the attributes give the labels away, and every accuracy is too high."
                )
            samples, classes = self.cover_samples.read("polygon")
            cover = ClassifiedCover.train(image, samples.geometry, classes, seed=self.seed)
            inputs["cover"] = cover
        if self.pois:
            labelled = self._labelled() if self._shares_source_with_labels(self.pois) else None
            inputs |= {"pois": self.pois.by_class(labelled), "poi_radius": self.pois.radius}
        if self.posts:
            inputs |= {"posts": self.posts.by_local_time(), "post_radius": self.posts.radius}
            inputs["weekend"] = [get_args(settings.Day).index(day) for day in self.posts.weekend]
        attributes = parcel_attributes(parcels, **inputs)
        return with_extras(parcels, attributes, self.extras.groups, image=image)

    def checksums(self) -> dict[str, str]:
        """A hash of the contents of every input."""
        return {name: fingerprint(table.path) for name, table in self if hasattr(table, "path")}

    def _shares_source_with_labels(self, table: settings.VectorFile) -> bool:
        labels = self.labels or self.parcels
        assert labels
        apart = table.layer and labels.layer and fold(table.layer) != fold(labels.layer)
        return not apart and fingerprint(table.path) == fingerprint(labels.path)

    def _labelled(self) -> gpd.GeoSeries:
        """The polygons that the labels come from, as they are in their file."""
        if self.labels:
            regions, classes = self.labels.read("polygon")
            return regions.geometry[pd.notna(classes)]
        assert self.parcels
        return self.parcels.read()[0]
