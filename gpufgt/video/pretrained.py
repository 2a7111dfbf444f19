"""Loading an object detector through transformers, from a folder or the Hugging Face hub, quietly and as data only."""

import logging
import re
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from importlib import import_module
from importlib.metadata import version
from importlib.util import find_spec
from os import PathLike
from pathlib import Path
from typing import Any, NamedTuple

DEFAULT_MODEL = "facebook/detr-resnet-50"

_REMEDY = 'in a clone of gpufgt, run: pip install ".[detect]"'
_OLDEST_TRANSFORMERS = (5, 27)
_HUB_NAME = re.compile(r"\w[\w.-]*/\w[\w.-]*", re.ASCII)
_SETTINGS = ["config.json", "preprocessor_config.json", "processor_config.json"]
_WEIGHTS = ["model.safetensors", "model-*.safetensors", "model.safetensors.index.json"]
_PERSON_LABELS = ("person", "pedestrian", "human", "people")
"""The first that a model has is taken: beside "pedestrian", "people" tends to mean groups or those seated."""
_RESNET_DEPTHS = {"resnet50": [3, 4, 6, 3], "resnet101": [3, 4, 23, 3]}


class Pretrained(NamedTuple):
    """A model, on the CPU, and what is needed to use it."""

    model: Any
    processor: Any
    """Its image processor, which knows the size and the scale of the pictures that it was trained on."""
    person: int
    """The index of its class for people."""


def locate(model: str | PathLike[str]) -> str:
    """The absolute path of a folder, or else a name on the hub."""
    path = Path(model).expanduser()
    if path.is_dir() and model != "":
        return str(path.resolve())
    if path.is_file():
        raise NotADirectoryError(f"{model} is a file; a detector is a folder with config.json and model.safetensors")
    # Where there is a folder "models", "models/detr" is a slip, and must not fetch what a stranger has so named.
    if isinstance(model, str) and _HUB_NAME.fullmatch(model) and (model == DEFAULT_MODEL or not path.parent.is_dir()):
        return model
    raise FileNotFoundError(f"there is no folder '{model}'; a detector is a folder, or a name like {DEFAULT_MODEL}")


def require_libraries() -> None:
    """Raise an ImportError that says what to install, if PyTorch and transformers cannot work."""
    for library in ("torch", "transformers"):
        if not find_spec(library):
            raise ImportError(f"the detector needs {library}; {_REMEDY}")
    if tuple(map(int, version("transformers").split(".")[:2])) < _OLDEST_TRANSFORMERS:
        raise ImportError(f"the detector needs transformers newer than {version('transformers')}; {_REMEDY}")
    if find_spec("torchvision"):  # We do not need it, but transformers imports it if it is there.
        try:
            import_module("torchvision")
        except (ImportError, RuntimeError, OSError, AttributeError) as error:
            raise ImportError(
                f"torchvision does not work beside torch {version('torch')} "
                f"({_gist(error)}); uninstall torchvision, or install the two together from one index"
            ) from error


def load(name: str) -> Pretrained:
    """The detector that `locate` has named. Weights are fetched only once its settings show that it will do."""
    with _quiet():
        import transformers

        local = {"local_files_only": True, "trust_remote_code": False}
        folder = _fetch(name, _SETTINGS, "config.json")
        with _blaming(name):
            # A configuration may name an attention kernel, which is code on the hub.
            config = transformers.AutoConfig.from_pretrained(folder, attn_implementation=None, **local)
        if type(config) not in transformers.MODEL_FOR_OBJECT_DETECTION_MAPPING:
            raise ValueError(f"{name} is not an object detector, but a model of type {config.model_type}")
        person = _find_person(config.id2label, name)
        folder = _fetch(name, _SETTINGS + _WEIGHTS, "model.safetensors")
        config.transformers_weights = None  # it could name a pickle
        with _blaming(name):
            processor = transformers.AutoImageProcessor.from_pretrained(folder, backend="pil", **local)
            model, report = transformers.AutoModelForObjectDetection.from_pretrained(
                folder,
                config=config,
                key_mapping=_replace_timm(config),
                dtype="float32",
                use_safetensors=True,
                ignore_mismatched_sizes=True,
                output_loading_info=True,
                **local,
            )
    # transformers fills these with random numbers, and only warns.
    if lacking := sorted({*report["missing_keys"], *(key for key, *_ in report["mismatched_keys"])}):
        raise ValueError(f"{name} lacks {len(lacking)} of the weights that its config.json needs, such as {lacking[0]}")
    return Pretrained(model, processor, person)


def _fetch(name: str, files: list[str], needed: str) -> Path:
    """The folder that has the model's `files`. The hub is asked only if its cache lacks the one `needed`."""
    from huggingface_hub import snapshot_download
    from huggingface_hub.errors import LocalEntryNotFoundError

    def has_needed(folder: Path) -> bool:
        return any(folder.glob(f"{needed}*"))  # weights in shards have an index in its place

    if not (folder := Path(name)).is_absolute():
        try:
            folder = Path(snapshot_download(name, allow_patterns=files, local_files_only=True))
            if has_needed(folder):
                return folder
        except LocalEntryNotFoundError:
            pass
        try:
            folder = Path(snapshot_download(name, allow_patterns=files))
        except Exception as error:  # the hub's own, and those of whichever HTTP client it uses
            raise OSError(
                f"{name} is not a folder, and could not be fetched from the Hugging Face hub: {_gist(error)}"
            ) from error
    if not has_needed(folder):
        raise FileNotFoundError(f"{name} has no {needed}; transformers' save_pretrained writes one")
    return folder


def _find_person(labels: dict[int, str], name: str) -> int:
    indices = {label.lower(): index for index, label in labels.items()}
    for label in _PERSON_LABELS:
        if label in indices:
            return indices[label]
    some = ", ".join(list(labels.values())[:5]) + ", ..." * (len(labels) > 5)
    raise ValueError(f"{name} has no class for people; it finds {some}")


def _replace_timm(config: Any) -> dict[str, str] | None:
    """Give a model that asks for one of timm's ResNets the same one from transformers. Returns the weights' new names.

    timm would bring in torchvision, which works only beside the very build of PyTorch that it was made for.
    """
    from transformers import ResNetConfig

    timm: Any = getattr(config, "backbone_config", None)
    if getattr(timm, "backbone", None) not in _RESNET_DEPTHS or timm.output_stride not in (None, 32):
        return None
    config.backbone_config = ResNetConfig(depths=_RESNET_DEPTHS[timm.backbone], out_indices=timm.out_indices)
    names, root = {}, r"\.model(?:\._backbone)?"  # DAB-DETR keeps the longer name
    for order, (old, new) in enumerate([("conv", "convolution"), ("bn", "normalization")]):
        names[rf"{root}\.{old}1\."] = f".model.embedder.embedder.{new}."
        for stage in range(4):
            source, target = rf"{root}\.layer{stage + 1}", f".model.encoder.stages.{stage}.layers"
            names[rf"{source}\.0\.downsample\.{order}\."] = f"{target}.0.shortcut.{new}."
            for step in range(3):
                names[rf"{source}\.(\d+)\.{old}{step + 1}\."] = rf"{target}.\1.layer.{step}.{new}."
    return names


@contextmanager
def _quiet() -> Iterator[None]:
    """Hold back the libraries' warnings, reports and progress bars, and then leave them as the user had them."""
    from huggingface_hub import utils as hub
    from transformers.utils.logging import set_tqdm_hook

    with warnings.catch_warnings(action="ignore"), ExitStack() as undo:
        for logger in map(logging.getLogger, ("transformers", "huggingface_hub")):
            undo.callback(logger.setLevel, logger.level)
            logger.setLevel(logging.CRITICAL)
        if not hub.are_progress_bars_disabled():
            undo.callback(hub.enable_progress_bars)
            hub.disable_progress_bars()
        undo.callback(
            set_tqdm_hook, set_tqdm_hook(lambda bar, args, options: bar(*args, **options | {"disable": True}))
        )
        yield


@contextmanager
def _blaming(name: str) -> Iterator[None]:
    """Turn the many kinds of error that a model's files can cause into one line that names the model."""
    try:
        yield
    except Exception as error:
        kind = ImportError if isinstance(error, ImportError) else ValueError
        raise kind(f"{name} cannot be loaded: {_gist(error)}") from error


def _gist(error: Exception) -> str:
    text = " ".join(str(error).split())
    return text if len(text) <= 300 else f"{text[:300]}..."
