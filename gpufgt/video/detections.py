"""Reading a detector's boxes from a text file."""

import csv
import math
import re
from array import array
from collections.abc import Iterable, Iterator
from os import PathLike
from typing import NamedTuple

import numpy as np

_NAMES = {
    "frame": "frame frameid frameno framenum framenumber frameidx frameindex",
    "left": "left x x1 xmin minx",
    "top": "top y y1 ymin miny",
    "width": "width w",
    "height": "height h",
    "right": "right x2 xmax maxx",
    "bottom": "bottom y2 ymax maxy",
    "score": "score conf confidence",
}
_MOT_COLUMNS = {"frame": 0, "left": 2, "top": 3, "width": 4, "height": 5, "score": 6}
_NUMBER = re.compile(r"[-+]?(\d+[.,]?\d*|[.,]\d+)(e[-+]?\d+)?", re.IGNORECASE)
_GROUPED = re.compile(r"[-+]?[1-9]\d{0,2}([.,])\d{3}")  # 1,234 may be a thousand or just over one
_LAST_FRAME = 2**31


class Detections:
    """The boxes in a file of MOTChallenge rows: `frame, id, left, top, width, height[, score, ...]`.

    Commas, semicolons, tabs or spaces may part the columns, and rows may come in any order. Blank
    lines, `#` comments and a title are skipped. A header row may give the columns in another order,
    or corners (`x1, y1, x2, y2`) in place of a size. The file calls the video's first frame
    `first_frame`. `detections[n]` gives rows of `(left, top, width, height, score)` for the `n`th frame,
    counting from 1.
    """

    def __init__(self, path: str | PathLike[str], *, first_frame: int = 1) -> None:
        values = array("d")
        try:
            with open(path, encoding="utf-8-sig") as lines:
                for row in _parse(lines, first_frame):
                    values.extend(row)
        except UnicodeDecodeError as error:
            raise ValueError(f"{path} is not UTF-8 text; save it as CSV UTF-8") from error
        except (ValueError, csv.Error) as error:
            raise ValueError(f"{path}, {error}") from error
        table = np.frombuffer(values).reshape(-1, 6)
        if not len(table):
            raise ValueError(f"{path} holds no rows of frame,id,left,top,width,height")
        if table[:, 4].max() <= 1:  # shares of the frame, or a score where the height belongs
            raise ValueError(f"{path} has no box over 1 high; rows are frame,id,left,top,width,height in pixels")
        order = np.argsort(table[:, 0], kind="stable")
        self._frames, self._boxes = table[order, 0], table[order, 1:]
        self.last_frame = int(self._frames[-1])

    def __getitem__(self, frame: int) -> np.ndarray:
        start, stop = np.searchsorted(self._frames, [frame, frame + 1])
        return self._boxes[start:stop].copy()


class _Line(NamedTuple):
    number: int
    cells: list[str]


def _parse(lines: Iterable[str], first_frame: int) -> Iterator[tuple[float, ...]]:
    columns, header = _MOT_COLUMNS, None
    width, decimal_marks, unsure = 0, set[str](), dict[str, tuple[int, str]]()
    for line in _split(lines):
        if not any(_NUMBER.fullmatch(cell) for cell in line.cells):
            if named := _named_columns(line.cells):
                columns, header = named, line
                continue
            if not width:
                continue  # a title
        elif not width and header is None and not _NUMBER.fullmatch(line.cells[0]) and _is_title(line.cells):
            continue
        try:
            if width and len(line.cells) != width:
                raise ValueError(f"{len(line.cells)} columns, where the rows above have {width}")
            width = len(line.cells)
            cells = {name: line.cells[index] for name, index in columns.items() if index < width}
            yield _detection(cells, columns.keys() - {"score"}, first_frame)
        except ValueError as error:
            raise ValueError(f"line {line.number}: {error}") from error
        for cell in cells.values():
            if grouped := _GROUPED.fullmatch(cell):
                unsure.setdefault(grouped[1], (line.number, cell))
            else:
                decimal_marks.update(mark for mark in ".," if mark in cell)
    for mark, (number, cell) in unsure.items():
        if mark not in decimal_marks and (mark == "," or decimal_marks):
            raise ValueError(f"line {number}: {cell} may hold a thousands separator; write numbers without")


def _split(lines: Iterable[str]) -> Iterator[_Line]:
    for number, line in enumerate(lines, 1):
        text = line.strip("\r\n \x1a").replace("\N{MINUS SIGN}", "-")
        if "\0" in text:
            raise ValueError(f"line {number}: this is not UTF-8 text; save it as CSV UTF-8")
        delimiter = next((mark for mark in "\t;|," if mark in text), " ")
        cells = [
            cell.strip() for cell in next(csv.reader([text.lstrip("# ")], delimiter=delimiter, skipinitialspace=True))
        ]
        while cells and not cells[-1]:
            cells.pop()
        # np.savetxt writes its header as a comment.
        if cells and (not text.startswith("#") or _named_columns(cells)):
            yield _Line(number, cells)


def _is_title(cells: list[str]) -> bool:
    return sum(bool(_NUMBER.fullmatch(cell)) for cell in cells) < 4


def _named_columns(cells: list[str]) -> dict[str, int]:
    """Where a header puts each quantity; empty if `cells` is no header."""
    titles = [re.sub(r"[^a-z0-9]|\(.*\)|^<?(bbox|bb|box)", "", cell.lower()) for cell in cells]
    columns = {}
    for name, spellings in _NAMES.items():
        # The best spelling wins: MOTChallenge's own header has both bb_left and a world x.
        if found := [titles.index(spelling) for spelling in spellings.split() if spelling in titles]:
            columns[name] = found[0]
    for extent in (("width", "height"), ("right", "bottom")):
        if columns.keys() >= {"frame", "left", "top", *extent}:
            return {name: columns[name] for name in ("frame", "left", "top", *extent, "score") if name in columns}
    if len(columns) >= 4:
        raise ValueError(f"the header {','.join(cells)} needs frame, left, top, width and height columns")
    return {}


def _detection(cells: dict[str, str], needed: set[str], first_frame: int) -> tuple[float, ...]:
    if needed - cells.keys():
        raise ValueError("too few columns; each row needs frame,id,left,top,width,height")
    row = {"score": 1.0}
    for name, cell in cells.items():
        row[name] = float(cell.replace(",", ".")) if _NUMBER.fullmatch(cell) else math.nan
        if not math.isfinite(row[name]):
            raise ValueError(f"{name} is {cell!r}, which is not a plain number")
    if not (row["frame"].is_integer() and first_frame <= row["frame"] < _LAST_FRAME):
        hint = "; if the file counts from 0, pass --first-frame 0" if row["frame"] == 0 else ""
        raise ValueError(f"frame is {cells['frame']}, not a whole number from {first_frame} up{hint}")
    width = row["width"] if "width" in row else row["right"] - row["left"]
    height = row["height"] if "height" in row else row["bottom"] - row["top"]
    if min(width, height) < 0:
        raise ValueError(f"the box is {width:g} wide and {height:g} high; neither may be negative")
    return row["frame"] - first_frame + 1, row["left"], row["top"], width, height, row["score"]
