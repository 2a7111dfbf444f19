"""Object detectors of a few thousand random weights, saved as transformers saves real ones."""

import torch

LABELS = {"id2label": {0: "dog", 1: "Person"}, "label2id": {"dog": 0, "Person": 1}, "num_queries": 12}
STAGES = {"embedding_size": 8, "hidden_sizes": [8, 8, 16, 16], "depths": [1, 1, 1, 1]}
DECODER = {"d_model": 32, "encoder_layers": 1, "decoder_layers": 2, "encoder_ffn_dim": 16, "decoder_ffn_dim": 16}


def save_model(kind, folder):
    """DETR scores by a softmax and takes any shape, RT-DETR by a sigmoid and one shape, and YOLOS has no ResNet."""
    import transformers as library

    flexible = {"size": {"shortest_edge": 64, "longest_edge": 256}}
    if kind == "detr":
        backbone = library.ResNetConfig(**STAGES, out_indices=[4])
        config = library.DetrConfig(backbone_config=backbone, **DECODER, **LABELS)
        processor = library.DetrImageProcessorPil(**flexible)
    elif kind == "rt_detr_v2":
        backbone = library.RTDetrResNetConfig(**STAGES, out_indices=[2, 3, 4])
        widths = {"encoder_in_channels": [8, 16, 16], "encoder_hidden_dim": 32, "decoder_in_channels": [32] * 3}
        config = library.RTDetrV2Config(backbone_config=backbone, **widths, **DECODER, **LABELS)
        processor = library.RTDetrImageProcessorPil(size={"height": 64, "width": 64})
    else:
        widths = {"hidden_size": 24, "intermediate_size": 16, "num_hidden_layers": 1, "image_size": [64, 96]}
        config = library.YolosConfig(num_detection_tokens=12, **widths, **LABELS)
        processor = library.YolosImageProcessorPil(**flexible)
    model, random = library.AutoModelForObjectDetection.from_config(config), torch.Generator().manual_seed(0)
    # As transformers starts them, all guesses would be alike, and batch norms would do nothing.
    for name, values in model.state_dict().items():
        if "query_position" in name or "detection_tokens" in name:
            values.normal_(0, 10, generator=random)
        elif values.ndim > 1:
            values.normal_(0, (0.5 if "bbox" in name else 1.5) / values.shape[1:].numel() ** 0.5, generator=random)
        elif name.endswith(("weight", "running_var")):
            values.uniform_(0.5, 1.5, generator=random)
        elif values.is_floating_point():
            values.normal_(0, 0.1, generator=random)
        if "class" in name and values.shape in ((2,), (3,)):
            values[0] = -10  # nothing is taken for a dog
    model.save_pretrained(folder)
    processor.save_pretrained(folder)
    return folder
