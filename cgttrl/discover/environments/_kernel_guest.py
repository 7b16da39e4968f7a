"""The half of the kernel harness that runs beside the candidate, as source. It has no clock and no reference."""

from typing import Any

harness: dict[str, Any] = {}


def harness_prepare(shape: dict[str, Any], seeds: list[int]) -> None:
    harness.update(shape=shape, bulk=None, outputs=None)  # free the last round first
    harness["bulk"] = [harness["task"].bulk(shape, seed) for seed in seeds]
    harness["task"].wait(shape)


def harness_run(secret: int) -> None:
    kernel, bulk = globals().get("custom_kernel"), harness["bulk"]
    if kernel is None:
        raise NameError("the code defines no function 'custom_kernel'")
    fresh = harness["task"].fresh(harness["shape"], secret, len(bulk))
    harness["outputs"] = [kernel((*large, *small)) for large, small in zip(bulk, fresh, strict=True)]


def harness_read(positions: Any) -> Any:
    task, shape = harness["task"], harness["shape"]
    for output in harness["outputs"]:
        if (found := getattr(output, "shape", None)) != task.output_shape(shape):
            raise ValueError(f"custom_kernel returned the shape {found}, not {task.output_shape(shape)}")
    task.wait(shape)
    return task.read(harness["outputs"], positions)
