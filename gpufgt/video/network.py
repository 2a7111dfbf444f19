"""Running a pretrained object detector on a picture. Only this module imports PyTorch, and only `Detector` loads it."""

from typing import Any

import numpy as np
import torch

from gpufgt._arrays import Array, like, namespace
from gpufgt._devices import Device
from gpufgt.video.pretrained import Pretrained

_GRAIN = 32  # pixels to a cell of a backbone's coarsest layer; the sides of its input are whole cells


def choose_torch_device(device: str | Device) -> torch.device:
    """As `choose_device`, but it is PyTorch and not CuPy that must have the GPU."""
    asked = torch.device(device.name, device.index) if isinstance(device, Device) else None
    kind = asked.type if asked else device
    if kind == "cuda" and not torch.cuda.is_available():
        raise RuntimeError(f'the detector cannot run on "cuda": PyTorch {torch.__version__} finds no GPU')
    if kind == "cpu" or not torch.cuda.is_available():
        return torch.device("cpu")
    return asked or torch.device("cuda", torch.cuda.current_device())


class Network:
    """A model made ready for inference on one device."""

    def __init__(self, pretrained: Pretrained, device: torch.device) -> None:
        model, processor, self._person = pretrained
        _streamline(model)
        self._model = model.to(device, memory_format=torch.channels_last)
        scale = processor.rescale_factor if processor.do_rescale else 1.0
        mean, spread = (processor.image_mean, processor.image_std) if processor.do_normalize else (0.0, 1.0)
        self._mean, self._spread = (
            torch.tensor(value, device=device).view(-1, 1, 1) / scale for value in (mean, spread)
        )
        fixed = processor.pad_size or processor.size
        self.shape: tuple[int, int] | None = (fixed.height, fixed.width) if fixed.height else None
        """The (height, width) of the pictures that it takes, if it was trained on only one."""
        self.side: int = processor.size.shortest_edge or processor.size.max_height or processor.size.height
        """The shorter side of the pictures that it was trained on."""

    @torch.inference_mode()
    def guess(self, pixels: Array, shape: np.ndarray) -> tuple[np.ndarray, bool]:
        """Show the model uint8 RGB `pixels`, scaled to about `shape`.

        Returns all its guesses at a person, as (left, top, width, height, score), and whether it scores by a softmax.
        """
        picture = like(namespace(pixels).ascontiguousarray(pixels), self._mean).permute(2, 0, 1)[None].float()
        sides = self.shape or [_GRAIN * max(round(side / _GRAIN), 1) for side in shape]
        picture = torch.nn.functional.interpolate(picture, sides, mode="bilinear", antialias=True)
        picture = picture.sub_(self._mean).div_(self._spread).contiguous(memory_format=torch.channels_last)
        output = self._model(pixel_values=picture)
        logits, boxes = output.logits[0], output.pred_boxes[0]
        is_softmax = logits.shape[1] > self._model.config.num_labels  # it has one more class, for "nothing"
        scores = (logits.softmax(1) if is_softmax else logits.sigmoid())[:, self._person, None]
        rows = torch.cat([boxes, scores], 1).cpu().numpy().astype(np.float64)
        rows[:, :2] -= rows[:, 2:4] / 2
        rows[:, :4] *= np.tile(pixels.shape[1::-1], 2)
        return rows, is_softmax


@torch.no_grad()
def _streamline(model: Any) -> None:
    """Spare transformers' ResNets most passes over each layer's output: fold the batch norms into the convolutions."""
    for layer in list(model.modules()):
        if not type(layer).__name__.endswith(("ResNetConvLayer", "ResNetShortCut")):
            continue
        convolution, norm = layer.convolution, layer.normalization
        epsilon = getattr(norm, "eps", 1e-5)  # the frozen kind has it built in
        convolution.weight, convolution.bias = torch.nn.utils.fuse_conv_bn_weights(
            convolution.weight, convolution.bias, norm.running_mean, norm.running_var, epsilon, norm.weight, norm.bias
        )
        layer.normalization = torch.nn.Identity()
    for layer in model.modules():  # each of these activations reads a result that nothing else does
        if "ResNet" in type(layer).__name__ and isinstance(getattr(layer, "activation", None), torch.nn.ReLU):
            layer.activation.inplace = True
