"""People's windows: cutting, evaluating, searching and labelling."""

from gpufgt._cpu.people.colors import evaluate_windows
from gpufgt._cpu.people.labels import label_pixels
from gpufgt._cpu.people.search import place_people
from gpufgt._cpu.people.transfers import start_transfers
from gpufgt._cpu.people.windows import cut_windows, score_boxes

__all__ = ["cut_windows", "evaluate_windows", "label_pixels", "place_people", "score_boxes", "start_transfers"]
