"""What a VRT is built from: the files behind it, and the pixels that they reach."""

import re
from pathlib import Path
from xml.etree import ElementTree

import numpy as np

from finegrid.core.arrays import Floats
from finegrid.io.names import existing, reading
from finegrid.runtime.errors import InputError

NAMES = ("SourceFilename", "SourceDataset", "SrcDataSource")
# As in NETCDF:"a.nc":variable, and GPKG:a.gpkg:table.
SUBDATASET = re.compile(r'\w{2,}:(?!//)(?:"([^"]+)"|((?:[A-Za-z]:)?[^:]+):).*')
ARCHIVE = re.compile(r"(?:/vsi(?:zip|gzip|tar)/\{?)+(.+)")
RECTANGLE = ("xOff", "yOff", "xSize", "ySize")


def vrt_sources(path: Path) -> list[Path | None]:
    """The local files that a VRT is built from, with None for any source that is not one."""
    nodes = (node for node in _parse(path).iter() if node.tag in NAMES and node.text)
    distinct = {(str(node.text), node.get("relativeToVRT")): node for node in nodes}
    # The gaps of an inner mosaic would be read as zeros.
    for name in (name for name, _ in distinct if re.search(r"(?i)\.vrt(\.gz)?$", name)):
        raise InputError(
            f"{path.name} is built on another VRT, {name}. Build it on the tiles themselves, or "
            "list the inner VRTs as `path` if they are bands."
        )
    return list(dict.fromkeys(_file_of(node, path.parent) for node in distinct.values()))


def vrt_tiles(path: Path) -> dict[int, Floats]:
    """By band number, the left, top, right and bottom of each tile, in the VRT's pixels."""
    tiles = {}
    for number, band in enumerate(_parse(path).findall("VRTRasterBand"), 1):
        sources = [each for each in band if each.tag.endswith("Source")]
        places = [each.attrib for each in band.findall("*/DstRect")]
        # A source with no place of its own covers the whole band.
        if sources and len(places) == len(sources):
            boxes = np.array([[place[key] for key in RECTANGLE] for place in places], float)
            tiles[number] = np.hstack([boxes[:, :2], boxes[:, :2] + boxes[:, 2:]])
    return tiles


def _file_of(node: ElementTree.Element, folder: Path) -> Path | None:
    name = str(node.text)
    if part := SUBDATASET.fullmatch(name):
        name = part[1] or part[2]
    folder = folder if node.get("relativeToVRT") == "1" else Path()
    if packed := ARCHIVE.fullmatch(name):
        member = folder / packed[1].replace("}", "")
        return next((each for each in (member, *member.parents) if each.is_file()), None)
    return None if re.match(r"/vsi|\w{2,}:|<", name) else existing(folder / name)


def _parse(path: Path) -> ElementTree.Element:
    with reading(path.name, "a VRT", ElementTree.ParseError):
        return ElementTree.parse(path).getroot()
