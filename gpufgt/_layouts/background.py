"""What the background model keeps between frames, and the rules that the loops of both devices apply."""

from typing import NamedTuple, Protocol

from gpufgt._arrays import Array
from gpufgt._stored import stored

SLOTS = 16  # samples for each pixel
PROBE_ROWS, PROBE_COLUMNS = 16, 32  # the pixels at which the light is measured
GREY_SPREAD, COLOURED_PROBES = 1, 8  # a frame has colour if the levels of this many probes differ by more
GAIN_UNIT, NOISE_UNIT, MEDIAN_BITS = 1024, 32, 13  # medians are found among integers: these many to 1, in these bits
GAP_ON_A_LINE, GAP_IN_A_PLANE = 0.954, 1.665  # the median distance between two normal samples, in deviations
MOST_RADIUS = 6  # of the window in which a pixel's neighbours vote
VOTE_TILE, VOTE_THREADS = 32, 256  # on a GPU: the side of the square that a block takes, a warp wide, and its threads
CERTAIN = 255  # the evidence of a pixel that is surely foreground
FOREGROUND, CALM = 1, 2  # `verdicts`, besides 0; calm background has little foreground around it
ODDS = 7.0  # evidence is 0 from these odds of background on, and CERTAIN from the same odds of foreground
LEAST_SUPPORT = 4  # frames that even the first frame's samples are credited with
NEVER = 1e6  # a doubt so large that only patience ends it
BANDWIDTH_UNIT = 0.25  # 8-bit levels
CLIPPED = 250.0  # from this level on, the scene may have been any brighter
DARK = 4.0  # levels added to each channel before taking a ratio, so that black has a chromaticity
WINDOW = 8  # the side of the square of pixels that is solid, and of nodes that share their sway: a CPU's vector
SWAY_ROWS = 5  # in which a pixel's colour is looked for among its neighbours' samples
SWAY_UNIT, STEP_UNIT = 48, 2**20  # sums over regions are of integers: these many to 1
NODES, SWAY, NEW_STEPS, ALL_STEPS, TERMS = range(5)  # the sums by which a region is sifted, and their number
RELIT, SWAYING, KEPT = 1, 2, 3  # what becomes of a node. Between nodes the largest holds


@stored("background history", "samples bandwidths light evidence still anchors flicker support verdicts")
class History(NamedTuple):
    """Arrays on one device. A row of pixels is padded to `stride`, a multiple of 32."""

    samples: Array
    """uint8 (height, SLOTS, 3, stride). A ring; all of a slot's pixels share one illumination."""
    bandwidths: Array
    """uint8 (height, 2, stride): lightness and chroma, in units of BANDWIDTH_UNIT; 0 if below the least."""
    light: Array
    """float32 (SLOTS, 2, 3): for each slot and channel, the gain up to now, and the noise left after it."""
    evidence: Array
    """uint8 (height, stride), from 0 to CERTAIN."""
    still: Array
    """uint16 (height, stride): for how many frames the pixel has shown one colour that its samples lack."""
    anchors: Array
    """uint8 (height, stride): the lightness of that colour."""
    flicker: Array
    """uint8 (height, stride): rises when the pixel's verdict changes, and falls by one when it does not."""
    support: Array
    """uint8 (height, stride): for how many frames the samples have been seen to hold, up to 255."""
    verdicts: Array
    """uint8 (height, stride)."""


@stored(
    "background rules",
    "least_bandwidth lightness_share even_odds close shadow_chroma shadow_depth still_range own_vote calm_vote "
    "flicker_step flicker_limit shadow_frames ghost_frames patience grey_shadow_depth switch_factor least_colour "
    "switch_share sway_chroma sway_lightness sway_nearness flicker_weight wind_weight sway_limit step_noise "
    "flat_weight relit_share relit_nodes",
)
class Rules(NamedTuple):
    """Thresholds, all floats. Colours are in 8-bit levels, and times in frames."""

    least_bandwidth: float = 3.0
    """Compressed video repeats a pixel exactly, which would otherwise give a bandwidth of zero."""
    lightness_share: float = 0.03
    """The lightness bandwidth is at least this share of the lightness."""
    even_odds: float = 0.067
    """The sum of kernels at which foreground is as likely as not: one sample 2.3 bandwidths away."""
    close: float = 4.0
    """Within this squared distance of the newest sample, in bandwidths, the other samples are not read."""
    shadow_chroma: float = 9.0
    """The squared change of chroma, in bandwidths, at which a pixel stops being a shadow."""
    shadow_depth: float = 0.45
    """The share of the light that the deepest shadow takes away."""
    still_range: float = 16.0
    """How far the lightness of a pixel that is still may wander, besides its noise."""
    own_vote: float = 0.15
    """The weight of a pixel's own evidence in its verdict, where the mean of its window has a weight of 1."""
    calm_vote: float = 0.25
    """Background is calm, and is learned, where the mean of its window is below this."""
    flicker_step: float = 8.0
    flicker_limit: float = 80.0
    """Pixels past this much flicker are leaves, water or screens, and learn all that they show."""
    shadow_frames: float = 24.0
    """A shadow is learned once it has been still this long."""
    ghost_frames: float = 6.0
    """Foreground is never learned before it has been still this long,"""
    patience: float = 1500.0
    """and always after this long. In between it takes the region's doubt times the pixel's support."""
    grey_shadow_depth: float = 0.3
    """Replaces `shadow_depth` in a frame without colour, where chroma cannot tell dark clothes from a shadow."""
    switch_factor: float = 1.5
    """A probe has lost or gained its colour if its distance from the picture's tint has changed by this factor,"""
    least_colour: float = 3.0
    """and by this much more."""
    switch_share: float = 0.3
    """The camera has switched its mode if losses outnumber gains by this share of the probes, or the other way; or
    if less than this share of the coloured probes is left."""
    sway_chroma: float = 3.0
    """A colour may have come from a neighbour whose sample is within this many least bandwidths of chroma,"""
    sway_lightness: float = 0.25
    """or this share of the lightness, since a leaf that turns catches other light;"""
    sway_nearness: float = 0.3
    """and within this share of the squared distance to the pixel's own sample, which spares faint people."""
    flicker_weight: float = 0.75
    """A node's sway is this times its flicker over `flicker_limit`, plus 1 unless it lies in solid foreground, plus 1
    more if it then has such a neighbour."""
    wind_weight: float = 0.5
    """The wind is the mean sway of all a frame's nodes, which leaves raise and people lower. This is its weight."""
    sway_limit: float = 2.55
    """A node is left out of the mask if the mean sways of its region and of its window average more than this,
    with the wind added."""
    step_noise: float = 2.0
    """The part of a step of colour, from a node to the next, that may be noise; in least bandwidths."""
    flat_weight: float = 0.02
    """The weight of a squared change that makes no step, as soft light on a plain wall, beside a squared step."""
    relit_share: float = 0.5
    """A region is the background in another light if less than this share of its squared steps is new."""
    relit_nodes: float = 6.0
    """A region of so many nodes is allowed half of that share, since a few may agree by chance."""


RULE_COUNT = len(Rules._fields)


class Loops(Protocol):
    """The steps of `BackgroundModel`. A frame is uint8 (height, width, 3). None of them waits for a GPU."""

    def follow_switch(self, frame: Array, history: History, rules: Rules, newest: int, protect: Array | None) -> None:
        """If the picture has lost or gained its colours since the oldest samples, replace them all by the frame.

        Pixels under `protect`, and foreground that has stood for `shadow_frames`, keep theirs.
        """

    def find_foreground(
        self, frame: Array, history: History, rules: Rules, newest: int, phase: int, radius: int
    ) -> Array:
        """The boolean mask: measure the light, weigh each pixel's evidence, and vote within `radius`.

        Updates all of `history` but the samples. Only rows at `phase` modulo SLOTS get new bandwidths.
        """

    def sift_regions(
        self, frame: Array, history: History, rules: Rules, newest: int, cell: int, reach: int, mask: Array
    ) -> None:
        """Clear from `mask` what is only the background, swayed by up to `reach` pixels or in another light.

        It is judged at nodes, which are its pixels in every `cell`th row and column. `reach` is 4, 8, 12 or 16.
        The verdicts of what is only relit become CALM, so that it is learned.
        """

    def measure_outlines(self, frame: Array, history: History, rules: Rules, newest: int, cell: int) -> Array:
        """For each square of `cell` pixels, the float32 doubt that its region of still foreground is a ghost.

        The doubt is the fourth power of the region's outline if it were learned, over its outline as it is.
        """

    def learn(
        self, frame: Array, history: History, rules: Rules, slot: int, doubts: Array, cell: int, protect: Array | None
    ) -> None:
        """Write the frame's background into `slot`, and bring the slot's other pixels to the present light.

        Foreground that has settled replaces all of a steady pixel's samples, or a ghost would hide people like it.
        """
