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
EVERYWHERE = np.array([[-1e12, -1e12, 1e12, 1e12]])


def vrt_sources(path: Path) -> list[Path | None]:
    """The local files that a VRT is built from, with None for any source that is not one."""
    nodes = (node for node in _parse(path).iter() if node.tag in NAMES and node.text)
    distinct = {(node.text, node.get("relativeToVRT")): node for node in nodes}
    return list(dict.fromkeys(_file_of(node, path.parent) for node in distinct.values()))


def vrt_tiles(path: Path) -> dict[int, Floats]:
    """By band number, the left, top, right and bottom of each tile, in the VRT's pixels."""
    tiles, nested = {}, dict[Path, dict[int, Floats]]()
    for number, band in enumerate(_parse(path).findall("VRTRasterBand"), 1):
        boxes = []
        for source in band.findall("*[SourceFilename]"):
            if not source.tag.endswith("Source"):  # An overview.
                continue
            (name,), inner = source.findall("SourceFilename"), EVERYWHERE
            if str(name.text).lower().endswith(".vrt") and (file := _file_of(name, path.parent)):
                if file.resolve() == path.resolve():
                    raise InputError(f"{path.name} is one of its own tiles. Build it again.")
                nested[file] = nested.get(file) or vrt_tiles(file)
                index = source.findtext("SourceBand", "1").rpartition(",")[2]
                inner = nested[file].get(int(index), EVERYWHERE)
            boxes.append(_placed(inner, source))
        if boxes:
            tiles[number] = np.concatenate(boxes)
    return tiles


def _placed(boxes: Floats, source: ElementTree.Element) -> Floats:
    """Boxes in a source's pixels, cut to the part that is used and put where that goes."""
    rectangles = [source.find("SrcRect"), source.find("DstRect")]
    if None in rectangles:
        return boxes
    (start, size), (new_start, new_size) = (
        [np.tile([float(each.attrib[axis + key]) for axis in "xy"], 2) for key in ("Off", "Size")]
        for each in rectangles
        if each is not None
    )
    return new_start + new_size * ((boxes - start) / size).clip(0, 1)


def _file_of(node: ElementTree.Element, folder: Path) -> Path | None:
    name = str(node.text)
    if part := SUBDATASET.fullmatch(name):
        name = part[1] or part[2]
    folder = folder if node.get("relativeToVRT") == "1" else Path()
    if packed := ARCHIVE.fullmatch(name):
        member = folder / packed[1].replace("}", "")
        archives = (each for each in (member, *member.parents) if each.is_file())
        # A packed VRT may name files outside its archive.
        return None if member.suffix.lower() == ".vrt" else next(archives, None)
    return None if re.match(r"/vsi|\w{2,}:|<", name) else existing(folder / name)


def _parse(path: Path) -> ElementTree.Element:
    with reading(path.name, "a VRT", ElementTree.ParseError):
        return ElementTree.parse(path).getroot()
