"""Reading a detector's boxes from a text file."""

import csv
import math
import re
from array import array
from collections.abc import Iterator
from itertools import chain, islice
from os import PathLike

import numpy as np

_NAMES = {
    "frame": "frame frameid frameno framenum framenumber frameidx frameindex",
    "left": "left xmin minx x1 xtl tlx xleft x",
    "top": "top ymin miny y1 ytl tly ytop y",
    "width": "width w",
    "height": "height h",
    "right": "right xmax maxx x2 xbr brx xright",
    "bottom": "bottom ymax maxy y2 ybr bry ybottom",
    "centre x": "cx xc xcenter xcentre centerx centrex xmid midx",
    "centre y": "cy yc ycenter ycentre centery centrey ymid midy",
    "score": "score conf confidence",
}
_LAYOUTS = (
    ("left", "top", "right", "bottom"),  # beside corners, a width and a height may be those of the picture
    ("centre x", "centre y", "width", "height"),
    ("left", "top", "width", "height"),
)
_DELIMITERS = "\t;|, "
_SAMPLED_LINES = 200
_MOT_COLUMNS = {"frame": 0, "left": 2, "top": 3, "width": 4, "height": 5, "score": 6}
_NUMBER = re.compile(r"[-+]?(\d+[.,]?\d*|[.,]\d+)(e[-+]?\d+)?", re.IGNORECASE)
_GROUPED = re.compile(r"[-+]?[1-9]\d{0,2}([.,])\d{3}")  # 1,234 may be a thousand or just over one
_LAST_FRAME = 2**31
_LEAST_ODDS = 500  # against frames lying on one stride by chance, before the stride is believed
_LEAST_UNEVEN_GAPS = 20  # before a stride that varies by one frame is believed


class Detections:
    """The boxes in a file of MOTChallenge rows: `frame, id, left, top, width, height[, score, ...]`.

    Commas, semicolons, tabs or spaces may part the columns, and rows may come in any order. Blank
    lines, `#` comments and a title are skipped. A header row may give the columns in another order,
    and corners (`x1, y1, x2, y2`) or centres (`cx, cy, w, h`). The file calls the video's first frame
    `first_frame`. `detections[n]` gives rows of `(left, top, width, height, score)` for the `n`th frame,
    counting from 1, or None if the detector did not run on it.
    """

    stride: int
    """The detector ran on one frame in this many, to judge by the frames that have boxes."""

    def __init__(self, path: str | PathLike[str], *, first_frame: int = 1) -> None:
        values, self._path, self._has_header = array("d"), path, False
        try:
            with open(path, encoding="utf-8-sig") as lines:
                for row, self._has_header in _parse(lines, first_frame):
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
        self.stride = _find_stride(np.diff(np.unique(self._frames)).astype(int))

    def __getitem__(self, frame: int) -> np.ndarray | None:
        start, stop = np.searchsorted(self._frames, [frame, frame + 1])
        if (frame - self._frames[max(stop - 1, 0)]) % self.stride:  # counted from the last frame with boxes
            return None
        return self._boxes[start:stop].copy()

    def check_fit(self, size: tuple[int, int]) -> None:
        """Raise if the boxes cannot be meant, as they were read, for frames of `size`, which is `(height, width)`."""
        starts, extents, frame = self._boxes[:, :2], self._boxes[:, 2:4], np.array(size[::-1])
        far_off = (starts + extents - frame > extents / 4).any(axis=1)
        could_be_corners = (extents >= starts).all() and (extents <= 1.1 * frame).all(axis=1).mean() > 0.9
        if not self._has_header and could_be_corners and far_off.mean() > 0.05:
            raise ValueError(
                f"{self._path} seems to hold corners: as widths and heights, its boxes run far off the frame. "
                "Start it with the header frame,id,x1,y1,x2,y2,score, or frame,id,left,top,width,height,score"
            )
        if (starts >= frame).any(axis=1).mean() > 0.5:
            raise ValueError(f"{self._path} has most of its boxes outside the frame, which is {size[1]}x{size[0]}")


def _find_stride(gaps: np.ndarray) -> int:
    """How often a detector ran, given the `gaps` between the frames where it found someone. In doubt, always."""
    common = max(int(np.gcd.reduce(gaps)), 1)
    if (len(gaps) - 1) * math.log(common) >= math.log(_LEAST_ODDS):  # the first gap only proposes the stride
        return common
    # One that runs by the clock leaves two lengths of gap: 4 and 5, for six runs in 25 frames.
    if len(gaps) >= _LEAST_UNEVEN_GAPS and gaps.min() > 1:
        usual = gaps[gaps <= gaps.min() + 1]
        if len(usual) > 0.75 * len(gaps):
            return int(usual.max())
    return 1


def _parse(lines: Iterator[str], first_frame: int) -> Iterator[tuple[tuple[float, ...], bool]]:
    """Each detection, and whether a header named its columns."""
    columns, has_header, first = _MOT_COLUMNS, False, None
    decimal_marks, unsure = set[str](), dict[str, tuple[int, str]]()
    for number, line in _split(lines):
        if not _count_numbers(line) and _count_names(line) >= 4:
            columns, has_header, first = _find_layout(line), True, None
            if not columns:
                layouts = "left,top,width,height or x1,y1,x2,y2 or cx,cy,width,height"
                raise ValueError(f"the header {','.join(line)} needs frame, and {layouts}")
            continue
        if first is None and _is_title(line, has_header):
            continue
        first = first or line
        try:
            # A cell too many or too few shifts the numbers. Labels and empty cells at the end may come and go.
            if len(line) != len(first) and _numbers_end(line) != _numbers_end(first):
                raise ValueError(f"{len(line)} columns, where the rows above have {len(first)}")
            cells = {name: line[index] for name, index in columns.items() if index < len(line)}
            yield _detection(cells, columns.keys() - {"score"}, first_frame), has_header
        except ValueError as error:
            raise ValueError(f"line {number}: {error}") from error
        for cell in cells.values():
            if grouped := _GROUPED.fullmatch(cell):
                unsure.setdefault(grouped[1], (number, cell))
            else:
                decimal_marks.update(mark for mark in ".," if mark in cell)
    for mark, (number, cell) in unsure.items():
        if mark not in decimal_marks and (mark == "," or decimal_marks):
            raise ValueError(f"line {number}: {cell} may hold a thousands separator; write numbers without")


def _split(lines: Iterator[str]) -> Iterator[tuple[int, list[str]]]:
    """The number and the cells of each line that is neither blank nor a comment."""
    texts = (line.strip("\r\n\x1a").lstrip(" ").replace("\N{MINUS SIGN}", "-") for line in lines)
    sample = list(islice(texts, _SAMPLED_LINES))
    # One delimiter serves the whole file: the one that finds the most numbers. The others may occur in labels.
    delimiter = max(_DELIMITERS, key=lambda mark: sum(_row_of_numbers(_cells(text, mark)) for text in sample))

    def uncommented() -> Iterator[str]:
        for number, text in enumerate(chain(sample, texts), 1):
            if "\0" in text:
                raise ValueError(f"line {number}: this is not UTF-8 text; save it as CSV UTF-8")
            if text.startswith("#"):  # np.savetxt writes its header as a comment, with any delimiter
                header = max((_cells(text.lstrip("# "), mark) for mark in _DELIMITERS), key=_count_names)
                text = delimiter.join(header) if _find_layout(header) and not _count_numbers(header) else ""
            yield (text.replace("\t", " ") if delimiter == " " else text) + "\n"

    rows = csv.reader(uncommented(), delimiter=delimiter, skipinitialspace=True)
    number = 1
    for row in rows:
        cells = [cell.strip() for cell in row]
        if any(_row_of_numbers(_cells(text, delimiter)) for cell in row for text in cell.split("\n")[1:]):
            raise ValueError(f"line {number}: a quotation mark is not closed")
        if len(cells) == 1 and not _count_numbers(cells):  # a header typed with another delimiter than its rows
            cells = max(cells, *(_cells(cells[0], mark) for mark in _DELIMITERS), key=_count_names)
        if any(cells):
            yield number, cells
        number = rows.line_num + 1


def _cells(text: str, delimiter: str) -> list[str]:
    text = text.replace("\t", " ") if delimiter == " " else text
    return [cell.strip() for cell in next(csv.reader([text], delimiter=delimiter, skipinitialspace=True))]


def _count_numbers(cells: list[str]) -> int:
    return sum(bool(_NUMBER.fullmatch(cell)) for cell in cells)


def _row_of_numbers(cells: list[str]) -> bool:
    return _count_numbers(cells) >= 5


def _numbers_end(cells: list[str]) -> int:
    return max((index for index, cell in enumerate(cells) if _NUMBER.fullmatch(cell)), default=-1)


def _is_title(cells: list[str], below_header: bool) -> bool:
    """Whether a line above the first detection is only words. One in doubt is read, and so fails aloud."""
    if below_header:
        return not any(character.isdigit() for cell in cells for character in cell)
    words = [word for cell in cells for word in re.split(f"[{_DELIMITERS}]+", cell)]
    like_a_row = _NUMBER.fullmatch(words[0]) and _row_of_numbers(words)
    return not (like_a_row or _NUMBER.fullmatch(cells[0])) and _count_numbers(cells) < 4


def _find_names(cells: list[str]) -> dict[str, int]:
    titles = [re.sub(r"[^a-z0-9]|\(.*\)|\[.*\]|^<?(bbox|bb|box)", "", cell.lower()) for cell in cells]
    if "x0" in titles:  # then x1 and y1 are the far corner
        titles = [{"x0": "x1", "y0": "y1", "x1": "x2", "y1": "y2"}.get(title, title) for title in titles]
    columns = {}
    for name, spellings in _NAMES.items():
        # The best spelling wins: MOTChallenge's own header has both bb_left and a world x.
        if found := [titles.index(spelling) for spelling in spellings.split() if spelling in titles]:
            columns[name] = found[0]
    return columns


def _count_names(cells: list[str]) -> int:
    return len(_find_names(cells))


def _find_layout(cells: list[str]) -> dict[str, int]:
    """Where a header puts each quantity; empty if it lacks one."""
    columns = _find_names(cells)
    for layout in _LAYOUTS:
        if columns.keys() >= {"frame", *layout}:
            return {name: columns[name] for name in ("frame", *layout, "score") if name in columns}
    return {}


def _detection(cells: dict[str, str], needed: set[str], first_frame: int) -> tuple[float, ...]:
    if needed - cells.keys():
        raise ValueError("too few columns; each row needs frame,id,left,top,width,height")
    row = {"score": 1.0}
    for name, cell in cells.items():
        if name == "score" and not cell:
            continue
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
    left = row["left"] if "left" in row else row["centre x"] - width / 2
    top = row["top"] if "top" in row else row["centre y"] - height / 2
    return row["frame"] - first_frame + 1, left, top, width, height, row["score"]
