"""The spatial-attention paper's prior: a ResNet-18 trained on Places365 by Zhou et al. (2017)."""

from pathlib import Path

from fslib import UserError, checkpoints
from fslib.data.downloads import Download
from fslib.data.lists import class_list
from fslib.models.network import Architecture, Network

WEIGHTS = Download(
    "http://places2.csail.mit.edu/models_places365/resnet18_places365.pth.tar",
    "sha256:2f4759217d470da2b803f8f66cd4488a066406b555a5fb95ee9a4663f9f05588",
)


def load_places(path: Path) -> Network:
    """Read the makers' file, which holds torchvision's ResNet-18 inside ``DataParallel``."""
    saved = checkpoints.read_tensors(path)
    network = Architecture("resnet18", 224).build()
    network = network.with_classifier(class_list("places365")["name"].tolist())
    try:
        weights = {
            name.replace("module.fc.", "classifier.").replace("module.", "encoder.model."): value
            for name, value in saved["state_dict"].items()
        }
        network.load_state_dict(weights | {"head.scale": network.head.scale})
    except (LookupError, TypeError, RuntimeError) as error:
        raise UserError(f"{path} is not the Places365 ResNet-18 from {WEIGHTS.url}.") from error
    return network
