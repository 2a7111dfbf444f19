"""Brings the data of formats 2 and 3 to format 4. Of them all, only a `PeopleSegmenter` lacks anything."""

import math
from typing import Any

import numpy as np

from gpufgt._stored import KIND

_LEAST_WHOLENESS = 0.2  # a newcomer's; from format 4 on, a track with none is not believed
_EVIDENCE_UNIT = 0.02  # two sightings made a person, and now 0.04 does


def upgrade(data: dict[str, Any], kind: str) -> dict[str, Any]:
    """`data`, changed in place to that of format 4, for a public class of this `kind`."""
    if kind != "PeopleSegmenter":
        return data
    data.update(detector=None, detector_rate=6.0, ignored=None)
    data["stirring"] = {KIND: "stirring", "before": None, "stale": None, "looked": -math.inf}
    data["clock"].update(is_guessed=True, latest_time=None)
    data["matcher"].update(waiting=np.empty((0, 5)), last_run=data["last_detections"])
    for track in data["roster"]["present"]:
        track["wholeness"] = max(track["wholeness"], _LEAST_WHOLENESS)
    for candidate in data["arrivals"]["candidates"]:
        candidate["evidence"] *= _EVIDENCE_UNIT
    return data
