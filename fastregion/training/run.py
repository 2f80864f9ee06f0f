"""One run of training: its processes, and the folder from which it resumes."""

import os
import shutil
from contextlib import nullcontext
from datetime import timedelta
from pathlib import Path
from typing import Any

import torch

from ..atomic import atomic
from ..extras import need
from ..progress import note

PRECISIONS = {"32": "32-true", "bf16": "bf16-mixed", "16": "16-mixed"}
PATIENCE = timedelta(hours=12)  # the other processes wait while the first one reads the cases


class Run:
    """Lightning's Fabric on one device, or under torchrun on one for each process. They must all see `folder`."""

    def __init__(self, folder: Path, device: torch.device, precision: str | None = None) -> None:
        lightning = need("lightning.fabric", "models")
        if precision is None:
            is_gpu = device.type == "cuda"
            precision = "32" if not is_gpu else "bf16" if torch.cuda.is_bf16_supported(False) else "16"
        if precision not in PRECISIONS:
            raise ValueError(f"the precision is {precision!r}, but must be one of {', '.join(PRECISIONS)}.")
        processes, local = (int(os.environ.get(name, 1)) for name in ("WORLD_SIZE", "LOCAL_WORLD_SIZE"))
        # The environment is named, or Fabric would take a SLURM job's settings for those of this run.
        places: dict[str, Any] = {"devices": 1 if device.index is None or device.type == "cpu" else [device.index]}
        environment = lightning.plugins.environments.LightningEnvironment()
        if processes > 1:
            strategy = lightning.strategies.DDPStrategy(timeout=PATIENCE)
            places = {"devices": local, "num_nodes": processes // local, "strategy": strategy}
            environment = lightning.plugins.environments.TorchElasticEnvironment()
        self.fabric = lightning.Fabric(
            accelerator=device.type, precision=PRECISIONS[precision], plugins=[environment], **places
        )
        self.fabric.launch()
        self.is_first: bool = self.fabric.is_global_zero
        self.folder, self.cases, self.checkpoint = folder, folder / "cases", folder / "checkpoint.ckpt"

    def note(self, text: str) -> None:
        if self.is_first:
            note(text)

    def save(self, state: dict[str, Any]) -> None:
        with atomic(self.checkpoint, self.folder / "draft") if self.is_first else nullcontext(self.checkpoint) as path:
            self.fabric.save(path, state)

    def resume(self, state: dict[str, Any]) -> None:
        """Fill `state` from the checkpoint, if there is one. Its "origin" names the options and the cases."""
        if not self.checkpoint.exists():
            return
        if self.fabric.load(self.checkpoint, weights_only=True)["origin"] != state["origin"]:
            raise ValueError(
                f"{self.folder} holds a run with other options or cases. Repeat its command to finish it, delete that "
                "folder to start anew, or choose another output."
            )
        self.fabric.load(self.checkpoint, state, weights_only=True)
        self.note(f"Resuming after step {state['step']}")

    def leave_group(self) -> None:
        if self.fabric.world_size > 1:
            self.fabric.barrier()
            torch.distributed.destroy_process_group()

    def close(self, is_done: bool) -> None:
        """The unpacked cases are large and quickly made again, so only a checkpoint outlasts a failure."""
        if self.is_first:
            shutil.rmtree(self.cases if self.checkpoint.exists() and not is_done else self.folder, ignore_errors=True)
