"""People's windows: cutting, evaluating, searching and labelling."""

from gpufgt._cuda.people.colors import evaluate_windows
from gpufgt._cuda.people.search import place_people
from gpufgt._cuda.people.transfers import start_transfers
from gpufgt._cuda.people.windows import cut_windows, label_pixels, score_boxes

__all__ = ["cut_windows", "evaluate_windows", "label_pixels", "place_people", "score_boxes", "start_transfers"]
