"""Training all the weights with FSDP: each worker holds a slice of them, of their gradient and of AdamW's moments.

Most methods exchange slices, so every worker must call them, in the same order.
"""

import math
import shutil
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from safetensors.torch import save_file
from torch import Tensor, distributed
from torch.distributed.fsdp import MixedPrecisionPolicy, fully_shard
from torch.distributed.tensor import DTensor, Shard, distribute_tensor, init_device_mesh

import cgttrl_torch
from cgttrl.adapter import Adapter
from cgttrl.cluster.worker import Seat
from cgttrl.engine.replay import State
from cgttrl.errors import Cancelled, InputError
from cgttrl.objective import Batch, Objective, Rollout
from cgttrl.runtime import Hardware, Heartbeat, Optimizer, Runtime
from cgttrl_torch.hardware import choose_device, choose_dtype, total_memory
from cgttrl_torch.plain_training import backpropagate
from cgttrl_torch.stock import load_model

_MOMENTS = {"mean": "exp_avg", "square": "exp_avg_sq"}  # with torch's names
_NOTHING_TO_LEARN = Batch([0], [Rollout([0], advantage=0.0)])


class Sharded:
    def __init__(self, folder: Path, hardware: Hardware, seat: Seat) -> None:
        self._folder, self._hardware, self._seat = folder, hardware, seat
        self._device = choose_device(hardware)
        self._dtype = choose_dtype(hardware, self._device)
        if not self._dtype.is_floating_point:
            raise InputError(f"{hardware.precision} cannot train all the weights (rank 0). Use precision auto.")
        self._model = load_model(folder, self._dtype).requires_grad_(True)
        self._check_room()
        self._mesh = init_device_mesh(self._device.type, (seat.workers,))
        precision = MixedPrecisionPolicy(self._dtype, reduce_dtype=torch.float32, cast_forward_inputs=False)
        blocks = [each for each in self._model.modules() if type(each).__name__ in self._model._no_split_modules]
        for module in [*reversed(blocks), self._model]:
            sharded = fully_shard(module.float(), mesh=self._mesh, mp_policy=precision)
            sharded.set_gradient_divide_factor(1.0)  # each part of a batch is already divided by the whole's tokens
            sharded.set_force_sum_reduction_for_comms(True)
        self._weights: dict[str, Any] = dict(sorted(self._model.named_parameters()))
        self._whole: Runtime | None = None
        self._base = {name: weight.detach().to(self._dtype, copy=True) for name, weight in self._weights.items()}

    def _check_room(self) -> None:
        """Sliced: the base, and five values in float32. Whole, to sample from: the base and the changed weights."""
        width = self._dtype.itemsize
        needed = self._model.num_parameters() * ((width + 5 * 4) / self._seat.workers + 2 * width)
        least = torch.tensor(total_memory(self._device), device=self._device)
        distributed.all_reduce(least, distributed.ReduceOp.MIN)  # so that all refuse, or none
        if needed > (total := int(least)):
            raise InputError(
                f"To train all the weights of this model takes about {needed / 1e9:.1f} GB on each device, and one has "
                f"{total / 1e9:.1f} GB. Use more workers, or a LoRA adapter, with a rank of 1 or more."
            )

    def set_adapter(self, adapter: Adapter) -> None:
        if adapter.tensors:
            adapter.check_shapes({name: tuple(weight.shape) for name, weight in self._weights.items()})
        self._changes = {
            name: self._slice(adapter.tensors[name]) if adapter.tensors else torch.zeros_like(weight)
            for name, weight in self._weights.items()
        }
        self._adamw = torch.optim.AdamW(self._changes.values())
        self._model.zero_grad()
        self._apply_changes()

    def set_optimizer_state(self, state: Mapping[str, np.ndarray]) -> None:
        self._adamw.state.clear()
        end = 0
        for change in self._changes.values() if state else ():
            part = slice(end, end := end + change.numel())
            moments = {
                theirs: self._slice(state[ours][part].reshape(change.shape)) for ours, theirs in _MOMENTS.items()
            }
            self._adamw.state[change] = {"step": torch.tensor(float(state["updates"])), **moments}

    def get_state(self) -> State | None:
        keep = self._seat.rank == 0
        changes = {name: whole.numpy() for name, whole in _gathered(self._changes, keep).items()}
        optimizer = {}
        if self._adamw.state:
            states = {name: self._adamw.state[change] for name, change in self._changes.items()}
            optimizer["updates"] = next(iter(states.values()))["step"].numpy().copy()
            for ours, theirs in _MOMENTS.items():
                if moments := _gathered({name: state[theirs] for name, state in states.items()}, keep):
                    optimizer[ours] = torch.cat([moment.ravel() for moment in moments.values()]).numpy()
        return State(Adapter(0, 0, changes), optimizer) if keep else None

    def adapted(self) -> Runtime:
        """The whole model, loaded like any other from a folder that one worker of each machine writes."""
        if self._whole is None:
            folder, writes = self._seat.scratch, self._seat.first_on_machine
            weights = _gathered(self._weights, writes, self._dtype)
            if writes:
                folder.mkdir(mode=0o700, exist_ok=True)
                shutil.copyfile(self._folder / "config.json", folder / "config.json")
                stored = self._model.state_dict().keys()
                weights |= {name: buffer.cpu() for name, buffer in self._model.named_buffers() if name in stored}
                save_file(weights, folder / "model.safetensors")
            distributed.barrier()
            self._whole = cgttrl_torch.load(folder, self._hardware)
            distributed.barrier()
            if writes:
                shutil.rmtree(folder)
        return self._whole

    def accumulate(self, batch: Batch, objective: Objective, heartbeat: Heartbeat) -> list[np.ndarray]:
        """A pass needs every worker's slices, so one that has run out of rollouts makes empty passes."""
        scores: list[np.ndarray] = []
        while self._go_on(len(scores) < len(batch.rollouts), heartbeat):
            if rollout := batch.rollouts[len(scores) : len(scores) + 1]:
                scores += backpropagate(self._model, replace(batch, rollouts=rollout), objective)
            else:
                backpropagate(self._model, _NOTHING_TO_LEARN, Objective())
        return scores

    def _go_on(self, has_work: bool, heartbeat: Heartbeat) -> bool:
        """Whether any worker has work. They also abandon it together, or the last would wait for good."""
        votes = torch.tensor([int(has_work), 0], device=self._device)
        try:
            heartbeat()
        except Cancelled:
            votes[1] = 1
        distributed.all_reduce(votes)
        if votes[1]:
            raise Cancelled
        return bool(votes[0])

    def step(self, optimizer: Optimizer) -> float:
        for name, weight in self._weights.items():
            self._changes[name].grad = torch.zeros_like(weight) if weight.grad is None else weight.grad
        clipped: Any = torch.nn.utils.clip_grad_norm_(self._changes.values(), optimizer.max_gradient_norm)
        if math.isfinite(norm := float(clipped.full_tensor())):  # or one overflow would ruin the weights for good
            settings = {"lr": optimizer.learning_rate, "betas": optimizer.betas, "weight_decay": optimizer.weight_decay}
            self._adamw.param_groups[0].update(settings)
            self._adamw.step()
            self._apply_changes()
        self._adamw.zero_grad()
        self._model.zero_grad()
        return norm

    @torch.no_grad()
    def _apply_changes(self) -> None:
        for name, weight in self._weights.items():
            weight.copy_(self._base[name] + self._changes[name])
        self._whole = None

    def _slice(self, whole: np.ndarray) -> DTensor:
        tensor = torch.tensor(whole, dtype=torch.float32, device=self._device)
        return distribute_tensor(tensor, self._mesh, [Shard(0)], src_data_rank=None)


@torch.no_grad()
def _gathered(sliced: Mapping[str, Any], keep: bool, dtype: torch.dtype = torch.float32) -> dict[str, Tensor]:
    """One at a time, and off the device. A worker that keeps none still sends its slices."""
    wholes = ((name, tensor.to(dtype).full_tensor()) for name, tensor in sliced.items())
    return {name: whole.to("cpu", copy=True) for name, whole in wholes if keep}
