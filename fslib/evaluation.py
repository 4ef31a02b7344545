"""Encode each image once, then score any number of episodes on the embeddings."""

import copy
from collections.abc import Callable
from dataclasses import replace

import torch
from torch import Tensor, nn

from fslib import UserError
from fslib.data import ImageSet
from fslib.devices import autocast, compute_dtype, reusing_memory
from fslib.episodes import Episodes
from fslib.models import Network, PrototypeHead
from fslib.progress import progress
from fslib.scores import Scores

# (support, support labels, queries, ways) -> logits, with a leading axis of episodes.
Head = Callable[[Tensor, Tensor, Tensor, int], Tensor]


@torch.no_grad()
def encode(
    network: Network, images: ImageSet, maps: bool = False, precision: str = "auto"
) -> Tensor:
    """Embeddings (images, dim), or with ``maps`` the feature maps (images, dim, h, w).

    Batch norm uses its stored statistics, so no image affects another. The result is float32,
    on the network's device.
    """
    device, size = network.device, network.architecture.size
    dtype = compute_dtype(device, precision)
    # On a CPU, small batches keep the activations in cache; a GPU needs large ones to be busy.
    batch = max(8, (2**17 if device.type == "cpu" else 2**22) // size**2)
    batches = torch.arange(len(images)).split(batch)
    frozen = for_inference(network)
    forward = frozen.encoder if maps else frozen
    features = torch.empty(0)
    stream = progress(images.stream(batches, device), "Encoding", total=len(batches))
    with reusing_memory(device), autocast(device, dtype):
        for i, pixels in enumerate(stream):
            output = forward(network.prepare(pixels))
            if i == 0:
                features = torch.empty(len(images), *output.shape[1:], device=device)
            features[i * batch : (i + 1) * batch] = output
    return features


def for_inference(network: Network) -> Network:
    """A copy in evaluation mode, with each batch norm folded into the convolution before it."""
    frozen = copy.deepcopy(network).eval()
    for module in list(frozen.modules()):
        if [type(part) for part in module.children()] == [nn.Conv2d, nn.BatchNorm2d] and (
            type(module) is nn.Sequential
        ):
            module[0], module[1] = nn.utils.fuse_conv_bn_eval(*module), nn.Identity()  # type: ignore[type-var, arg-type]
    return frozen.to(memory_format=torch.channels_last)  # type: ignore[call-overload]


@torch.no_grad()
def predict(features: Tensor, episodes: Episodes, head: Head | None = None) -> Tensor:
    """The label given to each query, (episodes, queries); by default by the cosine head."""
    if not features.sum().isfinite():
        raise UserError("The embeddings are not finite: if training diverged, lower its rate.")
    device, spec, dim = features.device, episodes.spec, features.shape[1]
    head = head or PrototypeHead().to(device)
    labels = spec.labels[: spec.support].to(device)
    numbers = 2**20 if device.type == "cpu" else 2**26  # gathered at a time
    block = max(1, numbers // (episodes.index.shape[1] * dim))
    kind = torch.uint8 if spec.ways <= 256 else torch.int32
    guesses = torch.empty(episodes.queries.shape, dtype=kind, device=device)
    for index, out in zip(
        episodes.index.to(device).split(block), guesses.split(block), strict=True
    ):
        tasks = features.index_select(0, index.flatten()).view(*index.shape, dim)
        support, queries = tasks[:, : spec.support], tasks[:, spec.support :]
        out.copy_(head(support, labels, queries, spec.ways).max(-1).indices)
    return guesses.cpu()


def accuracy(guesses: Tensor, episodes: Episodes) -> Scores:
    """The share of each episode's queries that ``guesses`` (episodes, queries) gets right."""
    truth = episodes.spec.labels[episodes.spec.support :].to(guesses.dtype)
    percent = 100 * (guesses == truth).numpy().mean(1)
    return Scores(percent.astype("float32"), episodes.series, episodes.classes.numpy())


def score(features: Tensor, episodes: Episodes, head: Head | None = None) -> Scores:
    """Each episode's accuracy, from the embeddings of the images it was drawn from."""
    return accuracy(predict(features, episodes, head), episodes)


def evaluate(
    network: Network, images: ImageSet, episodes: Episodes, precision: str = "auto"
) -> Scores:
    """Each episode's accuracy under the network's own head, encoding only the images in use."""
    if episodes.source != images.fingerprint:
        raise UserError("These episodes were drawn from other images.")
    used = torch.zeros(len(images), dtype=torch.bool)
    used[episodes.index.flatten()] = True
    features = encode(network, images.subset(used), precision=precision)
    position = used.cumsum(0, dtype=torch.int32) - 1
    renumbered = replace(episodes, index=position[episodes.index])
    return accuracy(predict(features, renumbered, network.head), episodes)
