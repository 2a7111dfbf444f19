"""What every back end tells about its device."""

from typing import Protocol

from gpufgt._plan.costs import Costs


class Loops(Protocol):
    def prices(self) -> Costs:
        """What each step of a transform costs here."""

    def numpy_serves(self, loops: str, seconds: float, *, charge: bool = True) -> bool:
        """Whether a call that NumPy would finish in these modelled `seconds` should not wait for `loops` to load.

        `loops` names a group that loads together. Once the answer for it has been no, it stays no. Without `charge`
        the call is not counted as made. Any slower route that needs no loading may stand for NumPy.
        """

    def has_loaded(self, loops: str) -> bool:
        """Whether `numpy_serves` says no to any call, however short."""

    def always_compile(self) -> None:
        """From now on, count every group of loops as loaded, so that no call depends on those before it."""

    def free_bytes(self) -> int:
        """How much can still be allocated."""

    def wait(self) -> None:
        """Return once the work queued so far is done."""
