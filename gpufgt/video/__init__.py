"""Video: following objects, and telling people and their parts from the background."""

from gpufgt.video.background import BackgroundModel
from gpufgt.video.detector import Detector
from gpufgt.video.overlay import draw_overlay
from gpufgt.video.people import PeopleSegmenter
from gpufgt.video.person_photo import segment_person
from gpufgt.video.results import Person, Segmentation
from gpufgt.video.tracker import MeanShiftTracker

__all__ = [
    "BackgroundModel",
    "Detector",
    "MeanShiftTracker",
    "PeopleSegmenter",
    "Person",
    "Segmentation",
    "draw_overlay",
    "segment_person",
]
