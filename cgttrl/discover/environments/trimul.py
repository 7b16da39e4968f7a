"""A GPU kernel: AlphaFold's outgoing triangle multiplicative update, at the shapes of GPU MODE's contest."""

from importlib.util import find_spec
from typing import Any

import numpy as np
import torch

from cgttrl.discover.environments._kernels import Kernel, Shape
from cgttrl.errors import InputError


def reference(data: tuple[torch.Tensor, torch.Tensor, dict[str, torch.Tensor], dict[str, int]]) -> torch.Tensor:
    x, mask, weights, config = data  # x: float32 (batch, n, n, dim); mask: (batch, n, n) of 0 and 1
    linear, layer_norm = torch.nn.functional.linear, torch.nn.functional.layer_norm
    x = layer_norm(x, [config["dim"]], weights["norm.weight"], weights["norm.bias"])
    left, right = (
        linear(x, weights[f"{side}_proj.weight"])
        * linear(x, weights[f"{side}_gate.weight"]).sigmoid()
        * mask[..., None]
        for side in ("left", "right")
    )
    mixed = torch.einsum("bikh,bjkh->bijh", left, right)
    mixed = layer_norm(mixed, [config["hidden_dim"]], weights["to_out_norm.weight"], weights["to_out_norm.bias"])
    return linear(mixed * linear(x, weights["out_gate.weight"]).sigmoid(), weights["to_out.weight"])


class Triangles:
    imports = "import torch"

    def bulk(self, shape: Shape, seed: int) -> tuple[torch.Tensor, torch.Tensor]:
        random = torch.Generator(shape["device"]).manual_seed(seed)
        x = torch.empty(self.output_shape(shape), device=shape["device"])
        x = x.cauchy_(sigma=2, generator=random) if shape["cauchy"] else x.normal_(generator=random)
        mask = torch.ones(x.shape[:3], device=x.device)
        return x, mask.long().random_(2, generator=random) if shape["masked"] else mask

    def fresh(self, shape: Shape, secret: int, calls: int) -> list[tuple[Any, ...]]:
        random = torch.Generator(shape["device"]).manual_seed(secret)
        dim, hidden = shape["dim"], shape["hidden"]
        sizes = {f"{name}.weight": [hidden, dim] for name in ("left_proj", "right_proj", "left_gate", "right_gate")}
        sizes |= {"out_gate.weight": [hidden, dim], "to_out.weight": [dim, hidden]}
        sizes |= {
            "norm.weight": [dim],
            "norm.bias": [dim],
            "to_out_norm.weight": [hidden],
            "to_out_norm.bias": [hidden],
        }
        weights = {}
        for name, size in sizes.items():
            spread = size[0] ** -0.5 if len(size) == 2 else 1
            weights[name] = (
                torch.empty(calls, *size, device=shape["device"]).normal_(0, spread, generator=random).unbind()
            )
        config = {"dim": dim, "hidden_dim": hidden}
        return [({name: each[call] for name, each in weights.items()}, config) for call in range(calls)]

    def output_shape(self, shape: Shape) -> tuple[int, ...]:
        return shape["batch"], shape["n"], shape["n"], shape["dim"]

    def wait(self, shape: Shape) -> None:
        if shape["device"] == "cuda":
            torch.cuda.synchronize()

    def read(self, outputs: list[torch.Tensor], positions: np.ndarray) -> np.ndarray:
        places = torch.from_numpy(positions).to(outputs[0].device)
        return torch.stack([output.take(places) for output in outputs]).float().numpy(force=True)


def shape(batch: int, n: int, dim: int, *, masked: bool = False, cauchy: bool = False) -> Shape:
    calls = min(16, (8 << 30) // (4 * batch * n * n * dim))  # a round's inputs take up to 8 GiB, as do its outputs
    sizes = {"batch": batch, "n": n, "dim": dim, "hidden": 128}
    return sizes | {"masked": masked, "cauchy": cauchy, "calls": calls, "device": "cuda"}


def _needs_gpu() -> None:
    if not torch.cuda.is_available() or not find_spec("triton"):
        raise InputError("trimul needs an NVIDIA GPU, a CUDA build of torch and Triton. nbody runs on any CPU.")


def build(seconds: float = 1200) -> Kernel:
    small = [(1, 32, 128), (2, 64, 256), (1, 256, 128)]
    plain = [*small, (1, 128, 768), (2, 768, 128)]
    large = [(1, 1024, 384), (1, 1024, 768)]
    return Kernel(
        goal="Write the fastest forward pass that you can of the outgoing triangle multiplicative update, in Triton "
        "and PyTorch for an NVIDIA GPU. The batch is 1 or 2, n is 32 to 1024, dim is 128 to 768 and hidden_dim is 128. "
        "x is normal or Cauchy, and the mask is of floats or integers.",
        task=Triangles(),
        reference=reference,
        tolerance=0.02,
        tests=[
            *(shape(*size) for size in [*plain, (1, 1024, 768)]),
            *(shape(*size, masked=True) for size in [*small, *large]),
            *(shape(*size, cauchy=True) for size in plain),
            *(shape(*size, masked=True, cauchy=True) for size in large),
        ],
        benchmarks=[
            *(shape(*size) for size in [(2, 256, 128), (1, 512, 128), (1, 1024, 384)]),
            *(shape(*size, masked=True) for size in [(2, 256, 384), (1, 768, 384)]),
            *(shape(*size, cauchy=True) for size in [(1, 768, 128), (1, 1024, 128)]),
        ],
        seconds=seconds,
        gpu=True,
        check=_needs_gpu,
    )
