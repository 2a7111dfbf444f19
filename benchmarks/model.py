"""Print modelled GPU times beside their targets. It needs no card, and nothing that it prints is a measurement.

    python -m benchmarks.model [NAME ...] [--cards T4] [--kernels]

Each job runs at full size on the simulated card, which counts what it executes. docs/cuda-model.md has the method.
"""

import argparse
import sys
from collections import defaultdict
from collections.abc import Iterable, Iterator
from importlib import import_module
from pathlib import Path
from typing import Any

from tqdm import tqdm

from benchmarks import pricing
from benchmarks.pricing import Counted, Counts, Event
from tests.hostcuda.models import MODELS, rates

CARDS = {model: rates(model) for model in MODELS}
COUNTED_CARDS = ("H100", "T4")
SHOWN_CARDS = (*COUNTED_CARDS, "RTX 4090", "L4")
USUAL_SHARE_OF_PEAK = 0.6


def table(heads: list[str], rows: Iterable[list[str]]) -> str:
    lines = [heads, ["---", *["--:"] * (len(heads) - 1)], *rows]
    return "\n".join(f"| {' | '.join(cells)} |" for cells in lines) + "\n"


def times(counts: Counts, jobs: dict[str, Any], with_targets: bool) -> str:
    """A card that was not counted is priced from the counts of its stand-in."""
    counted = [card for card in MODELS if all(card in by_card for by_card in counts.values())]
    shown = {
        card: card if card in counted else pricing.stand_in(CARDS[card])
        for card in dict.fromkeys([*SHOWN_CARDS, *counted])
    }
    shown = {card: source for card, source in shown.items() if source in counted}

    def row(name: str) -> Iterator[str]:
        yield jobs[name].title
        for card, source in shown.items():
            peak, usual = (1e3 * counts[name][source].seconds(CARDS[card], share) for share in (1, USUAL_SHARE_OF_PEAK))
            yield f"{peak:.3g} ({usual:.3g})"
            if card in COUNTED_CARDS:
                target = jobs[name].milliseconds.get(card) if with_targets else None
                yield "" if target is None else f"{target:.3g}" + ", missed" * (peak > target)
        call = counts[name][counted[0]]
        yield f"{1e3 * sum(event.host_seconds for event in call.events) / call.frames:.2f}"

    heads = [head for card in shown for head in (card, "Target")[: 1 + (card in COUNTED_CARDS)]]
    caption = (
        f"Modelled milliseconds, not measured: at peak rates, and in brackets at {USUAL_SHARE_OF_PEAK:.0%} of them."
    )
    return f"{caption}\n\n" + table(["Call", *heads, f"Host, with {counted[0]}"], (list(row(name)) for name in counts))


def card_times(counts: Counts, jobs: dict[str, Any]) -> str:
    """These follow from the counts alone, so they are the same on any machine, however busy."""

    def cell(call: Counted | None, card: str) -> str:
        seconds = call and sum(pricing.card_seconds(event, CARDS[card]) for event in call.events) / call.frames
        return f"{1e3 * seconds:.3g}" if seconds else ""

    rows = [
        [
            jobs[name].title,
            *(cell(by_card.get(card) or by_card.get(pricing.stand_in(CARDS[card])), card) for card in SHOWN_CARDS),
        ]
        for name, by_card in counts.items()
    ]
    return "The card's part of that: modelled milliseconds at peak rates, without the host.\n\n" + table(
        ["Call", *SHOWN_CARDS], rows
    )


def float64_counts(counts: Counts, before: Counts, jobs: dict[str, Any]) -> str:
    def each(call: Counted) -> float:
        return sum(event.float64 for event in call.events) / call.items

    def row(name: str, card: str) -> list[str]:
        now, earlier = each(counts[name][card]), before.get(name, {}).get(card)
        compared = [f"{each(earlier):.3g}", f"1/{each(earlier) / now:.1f}"] if earlier else ["", ""]
        return [jobs[name].title, card, f"{now:.3g} a {jobs[name].item}", *compared * bool(before)]

    rows = [row(name, card) for name in counts for card in counts[name] if pricing.stand_in(CARDS[card]) == "T4"]
    heads = ["Call", "Card", "Float64", *["Before", "Share"] * bool(before)]
    caption = "Float64 instructions, with conversions, on cards where they are slow. Points are sources plus targets."
    return f"{caption}\n\n{table(heads, rows)}" if rows else ""


def kernels(call: Counted, model: str) -> str:
    """Where the card's time goes, and which of its parts decides that."""
    card, by_name = CARDS[model], defaultdict(list)
    for event in call.events:
        by_name[event.name].append(event)
    seconds = {name: sum(pricing.card_seconds(event, card) for event in events) for name, events in by_name.items()}

    def row(name: str, events: list[Event]) -> list[str]:
        limits = [pricing.limits(event, card) for event in events]
        busy = {part: 1e3 * sum(each[part] for each in limits) / call.frames for part in limits[0]}
        busiest = sorted(filter(busy.get, busy), key=busy.get, reverse=True)[:3]
        return [
            name[:40],
            f"{len(events) / call.frames:g}",
            f"{1e3 * seconds[name] / call.frames:.3f}",
            f"{1e3 * sum(event.host_seconds for event in events) / call.frames:.3f}",
            *(f"{sum(getattr(event, field) for event in events) / call.items:.3g}" for field in fields),
            ", ".join(f"{part} {busy[part]:.2g}" for part in busiest),
        ]

    fields = ("float32", "float64", "special", "memory_bytes", "atomics")
    heads = ["Event", "Times", "Card, ms", "Host before, ms", *fields, "Busiest parts, ms"]
    return table(heads, (row(name, by_name[name]) for name in sorted(seconds, key=seconds.get, reverse=True)))


def use_package_in(folder: Path) -> None:
    """From now on, `gpufgt` is the one in `folder`. The simulator keeps what it has imported from this one."""
    import_module("tests.hostcuda.install").install_driver()
    import_module("tests.hostcuda.adapt")
    for name in [name for name in sys.modules if name.partition(".")[0] == "gpufgt"]:
        del sys.modules[name]
    sys.path.insert(0, str(folder))


def main(arguments: list[str] | None = None) -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("names", nargs="*", metavar="NAME", help="only these jobs of benchmarks/targets.py")
    parser.add_argument("--cards", nargs="+", choices=MODELS, default=COUNTED_CARDS, help="the cards to count on")
    parser.add_argument("--kernels", action="store_true", help="also print where each job's time goes")
    parser.add_argument(
        "--scale", type=float, default=1.0, help="shrink the jobs to this share, which may change plans"
    )
    parser.add_argument("--save", type=Path, metavar="FILE", help="keep the counts in FILE, beside the others there")
    parser.add_argument("--load", type=Path, metavar="FILE", help="price the counts in FILE, and run nothing")
    parser.add_argument("--before", type=Path, metavar="FILE", help="compare float64 with the counts in FILE")
    parser.add_argument("--package", type=Path, metavar="FOLDER", help="count the gpufgt of another checkout")
    options = parser.parse_args(arguments)
    if (
        options.save
        and options.save.resolve() == pricing.RECORDED.resolve()
        and (options.scale != 1 or options.package)
    ):
        parser.error(f"{pricing.RECORDED.name} is for the counts of this checkout at full size")
    counting = None if options.load else import_module("benchmarks.counting")
    if options.package:
        if not (options.package / "gpufgt").is_dir():
            parser.error(f"{options.package} holds no gpufgt")
        use_package_in(options.package)
    jobs = import_module("benchmarks.targets").JOBS
    counts = pricing.load(options.load) if options.load else {name: {} for name in jobs}
    if unknown := set(options.names) - set(counts):
        parser.error(f"no job is named {', '.join(sorted(unknown))}; there are {', '.join(counts)}")
    counts = {name: counts[name] for name in jobs if name in (options.names or counts)}

    for name, card in tqdm([(name, card) for name in counts for card in options.cards if counting], disable=None):
        counts[name][card] = counting.count(jobs[name], card, options.scale)
        if options.save:
            kept = pricing.load(options.save) if options.save.exists() else {}
            kept.setdefault(name, {})[card] = counts[name][card]
            pricing.save(kept, options.save)

    if options.scale != 1:
        print(f"Every job is shrunk to {options.scale:g} of the size in its name.\n")
    print(times(counts, jobs, options.scale == 1))
    print(card_times(counts, jobs))
    print(float64_counts(counts, pricing.load(options.before) if options.before else {}, jobs))
    for name in counts if options.kernels else ():
        for card, call in counts[name].items():
            print(f"{jobs[name].title}, modelled on {card}. Counts are for one {jobs[name].item}.\n")
            print(kernels(call, card))
    return 0


if __name__ == "__main__":
    sys.exit(main())
