"""Adapting the last stage to each task's support set (Lifchitz et al. 2020, stage 4)."""

import copy
from collections.abc import Iterator, Sequence
from functools import partial

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.func import functional_call, vmap

from fslib import UserError
from fslib.attention import pool
from fslib.data import ImageSet
from fslib.devices import autocast, compute_dtype, one_job_a_core, reusing_memory
from fslib.episodes import Episodes, EpisodeSpec
from fslib.evaluation import accuracy, encode
from fslib.models import CosineHead, Network, PrototypeHead
from fslib.progress import progress
from fslib.scores import Scores
from fslib.training.last_stage import divide


class Adapter:
    """A network made ready to adapt to any number of tasks on one set of images.

    The layers below the last stage never change, so each image passes through them once, here.
    Batch norm keeps its stored statistics, and the network itself is left as it is.
    """

    def __init__(self, network: Network, images: ImageSet, precision: str = "auto") -> None:
        self.source, self.device = images.fingerprint, network.device
        trunk, self.stage = divide(network.encoder)
        below = Network(trunk, network.architecture).to(self.device)
        # Stored with channels last, so that gathered images are laid out for fast convolutions.
        self.inputs = encode(below, images, maps=True, precision=precision).movedim(1, -1)
        self.dtype = compute_dtype(self.device, precision)
        self.inputs = self.inputs.to(self.dtype).contiguous()
        # The scale stays fixed: the one learned in base training, if there was any, or else 10.
        self.head = PrototypeHead().to(self.device).requires_grad_(False)
        if isinstance(network.classifier, CosineHead):
            self.head.scale.copy_(network.classifier.scale.detach())

    def scores(
        self, episodes: Episodes, lr: float, steps: Sequence[int], attention: Tensor | None = None
    ) -> dict[int, Scores]:
        """Each episode's accuracy after each of these numbers of steps."""
        guesses = self.logits(episodes, lr, steps, attention).argmax(-1)
        return {n: accuracy(g, episodes) for n, g in zip(sorted(steps), guesses, strict=True)}

    def logits(
        self,
        episodes: Episodes,
        lr: float,
        steps: Sequence[int],
        attention: Tensor | None = None,
        together: int | None = None,
    ) -> Tensor:
        """The queries' logits, (len(steps), episodes, queries, ways), in order of steps.

        Args:
            lr: Adam's constant rate.
            attention: (images, h, w), to pool with; by default the plain average.
            together: how many tasks to adapt at once, each with weights of its own. That keeps
                a GPU busy, but on a CPU grouped convolutions are slower than a task on each core.
        """
        if episodes.source != self.source:
            raise UserError("These episodes were drawn from other images.")
        together = together or (8 if self.device.type == "cuda" else 1)
        groups = episodes.index.to(self.device).split(together)

        def adapt(group: Tensor) -> list[Tensor]:
            return list(self._adapt(group, episodes.spec, lr, steps, attention))

        with reusing_memory(self.device), one_job_a_core(self.device) as each:
            found = list(progress(each(adapt, groups), "Adapting", total=len(groups)))
        return torch.cat([torch.stack(logits) for logits in found], 1).cpu()

    def _adapt(
        self,
        index: Tensor,
        spec: EpisodeSpec,
        lr: float,
        steps: Sequence[int],
        attention: Tensor | None,
    ) -> Iterator[Tensor]:
        """Adapt fresh weights, with a fresh optimiser, to each of the tasks (tasks, images)."""
        tasks, n = len(index), spec.support
        layers = copy.deepcopy(self.stage)
        weights: dict[str, Tensor] = {k: v for k, v in layers.named_parameters() if v.requires_grad}
        if tasks > 1:
            stacked = {k: torch.stack([v.detach()] * tasks) for k, v in weights.items()}
            weights = {k: v.contiguous().requires_grad_() for k, v in stacked.items()}
        optimizer = torch.optim.Adam(weights.values(), lr, fused=True)
        labels = torch.arange(n, device=self.device) % spec.ways
        # vmap cannot autocast, and float16 gradients would need a loss scale for each task.
        dtype = self.dtype if tasks == 1 and self.device.type == "cpu" else torch.float32
        inputs = self.inputs[index].to(dtype).movedim(-1, 2)  # (tasks, images, channels, h, w)
        inputs = inputs if tasks == 1 else inputs.contiguous()  # vmap has no channels-last either

        for_each_task = vmap(partial(functional_call, layers))

        def embed(part: slice) -> Tensor:
            with autocast(self.device, dtype):
                x = inputs[:, part]
                maps = layers(x[0])[None] if tasks == 1 else for_each_task(weights, x)
            return pool(maps.float(), None if attention is None else attention[index[:, part]])

        for step in range(max(steps) + 1):
            if step in steps:  # the only place where queries are read
                with torch.no_grad():
                    features = embed(slice(None))
                    logits = self.head(features[:, :n], labels, features[:, n:], spec.ways)
                yield logits
            if step < max(steps):
                support = embed(slice(n))
                logits = self.head(support, labels, support, spec.ways)
                # The mean within each task, summed over tasks: none affects another's gradient.
                (tasks * F.cross_entropy(logits.flatten(0, 1), labels.repeat(tasks))).backward()
                optimizer.step()
                optimizer.zero_grad()
