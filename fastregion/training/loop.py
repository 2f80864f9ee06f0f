"""Training the CNN, alone or with a refiner's GNN."""

import hashlib
import math
import os
import time
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import DataLoader

from ..losses import BlobLoss, ComponentDiceLoss, HausdorffLoss, pixel_loss
from ..metrics.overlap import class_iou, confusion_matrix
from ..models import EndToEnd, Segmenter
from ..progress import track
from ..refine import Refiner
from ..refine.auto.training import LEARNING_RATE as GNN_LEARNING_RATE
from .examples import Example
from .patches import Batches
from .plan import Plan
from .run import Run

WARM_UP, WEIGHT_DECAY, MAX_GRADIENT = 0.05, 0.02, 2.0
VALIDATIONS = 5
STEPS_PER_LOOK = 10  # the loss is read this seldom, since a GPU must stop for it
SECONDS_PER_CHECKPOINT = 30
MAX_WORKERS = 8
# Each with its usual weight. At 1, the Hausdorff term is tens of times the rest, and lowers Dice.
LOSSES = {"blob": (BlobLoss, 1.0), "component-dice": (ComponentDiceLoss, 1.0), "hausdorff": (HausdorffLoss, 0.01)}


def train_cnn(
    run: Run, plan: Plan, training: list[Example], validation: list[Example], gnn: Refiner | None
) -> Segmenter:
    """Give a model whose refiner, if `gnn` is one, was trained with the CNN."""
    fabric, design = run.fabric, plan.design
    torch.manual_seed(plan.seed)
    cnn: Any = design.create(False if run.checkpoint.exists() else plan.pretrained)
    model = Segmenter(design, cnn.to(memory_format=design.layout), gnn, {})
    criterion = _criterion(plan)
    module = cnn if gnn is None else EndToEnd(cnn, gnn, ignore_index=design.classes, loss=criterion)
    module.to(fabric.device)
    groups = [{"params": cnn.parameters(), "peak": plan.learning_rate}]
    if gnn is not None:
        groups.append({"params": gnn.parameters(), "peak": GNN_LEARNING_RATE})
    adam = torch.optim.AdamW(groups, weight_decay=WEIGHT_DECAY, fused=fabric.device.type == "cpu")
    wrapped, optimizer = fabric.setup(module.train(), adam)
    origin = repr((plan, [[(one.digest, one.spacing) for one in side] for side in (training, validation)]))
    state = {"model": wrapped, "optimizer": optimizer, "step": 0, "origin": hashlib.sha256(origin.encode()).hexdigest()}
    run.resume(state)

    def loss_of(images: Tensor, labels: Tensor) -> Any:
        if gnn is None:
            return criterion(wrapped(images), labels)
        try:
            return wrapped(images, labels, spacing=design.spacing).total
        except ValueError as error:  # the labels were checked, so it is the logits that are NaN
            raise _diverged(state["step"]) from error

    steps, saved_at = range(state["step"], plan.steps), time.monotonic()
    loss_sum, summed = torch.zeros((), dtype=torch.float32, device=fabric.device), 0
    validations = {math.ceil(plan.steps * (part + 1) / VALIDATIONS) for part in range(VALIDATIONS)}
    batches = _loader(run, plan, training, steps)
    for step, (images, labels) in enumerate(track(batches, "Training", run.is_first, len(steps)), steps.start):
        torch.manual_seed(int(np.random.default_rng([plan.seed, step]).integers(2**62)) + fabric.global_rank)
        for group in adam.param_groups:
            group["lr"] = group["peak"] * _schedule((step + 0.5) / plan.steps)
        loss = loss_of(images.to(fabric.device, memory_format=design.layout), labels.to(fabric.device))
        optimizer.zero_grad()
        fabric.backward(loss)
        fabric.clip_gradients(wrapped, optimizer, max_norm=MAX_GRADIENT, error_if_nonfinite=False)
        optimizer.step()
        loss_sum, summed = loss_sum + loss.detach(), summed + 1
        state["step"] = done = step + 1
        if done % STEPS_PER_LOOK and done not in validations:
            continue
        mean_loss = float(fabric.all_reduce(loss_sum / summed))
        if not math.isfinite(mean_loss):
            raise _diverged(done)
        if fabric.broadcast(done == plan.steps or time.monotonic() - saved_at > SECONDS_PER_CHECKPOINT):
            run.save(state)
            saved_at = time.monotonic()
        if done in validations:
            run.note(f"Step {done} of {plan.steps}: loss {mean_loss:.3f}; {_validate(run, model, validation)}")
            loss_sum, summed = torch.zeros_like(loss_sum), 0
            module.train()
    return model.eval()


def _criterion(plan: Plan) -> Callable[[Tensor, Tensor], Tensor]:
    void, spacing = plan.design.classes, plan.design.spacing
    if plan.loss == "dice-ce":
        return partial(pixel_loss, ignore_index=void)
    kind, weight = LOSSES[plan.loss]
    steps = spacing and [step / min(spacing) for step in spacing]  # so that one weight suits every unit
    weight = weight if plan.loss_weight is None else plan.loss_weight
    return kind(weight=weight, ignore_index=void, spacing=steps, batch_dice=True)


def _diverged(step: int) -> ValueError:
    return ValueError(f"the loss is no longer finite at step {step}. Lower the learning rate.")


def _schedule(progress: float) -> float:
    return min(progress / WARM_UP, (1 + math.cos(math.pi * progress)) / 2)


def _loader(run: Run, plan: Plan, training: list[Example], steps: range) -> DataLoader[Any]:
    """A CPU is busy with the network, while a GPU needs workers to keep it fed."""
    fabric = run.fabric
    batches = Batches(training, plan.design, plan.batch_size, plan.mirror, (plan.seed, fabric.global_rank))
    cores = (os.cpu_count() or 1) // int(os.environ.get("LOCAL_WORLD_SIZE", 1))
    workers = 0 if fabric.device.type == "cpu" else max(min(cores - 1, MAX_WORKERS), 0)
    return DataLoader(batches, None, sampler=steps, num_workers=workers, pin_memory=fabric.device.type == "cuda")


def _validate(run: Run, model: Segmenter, examples: list[Example]) -> str:
    fabric, classes = run.fabric, model.design.classes
    confusion = torch.zeros(classes, classes, dtype=torch.int64, device=fabric.device)
    for example in examples[fabric.global_rank :: fabric.world_size]:
        with fabric.autocast():
            labels = model.eval().logits(example.image, spacing=example.spacing).max(0).indices
        confusion += confusion_matrix([labels[None]], [example.labels[None]], num_classes=classes, ignore_index=classes)
    iou = class_iou(fabric.all_reduce(confusion, reduce_op="sum"))
    return f"validation Dice {(2 * iou / (1 + iou))[1:].nanmean():.3f}, mean IoU {iou.nanmean():.3f}"
