"""Rendered footage of people walking, with true labels, for examples and tests."""

from gpufgt.video.scene.figures import GREEN, RED, Outfit
from gpufgt.video.scene.filming import film
from gpufgt.video.scene.flat import Walker, crossing_scene, render
from gpufgt.video.scene.frame import SceneFrame
from gpufgt.video.scene.streets import STREETS, Street

__all__ = ["GREEN", "RED", "STREETS", "Outfit", "SceneFrame", "Street", "Walker", "crossing_scene", "film", "render"]
