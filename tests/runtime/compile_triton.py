"""Compile each Triton kernel for real cards, which needs none of them. Prints the most shared memory that one takes."""

import triton
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource

from cgttrl_torch.fast.cuda import attention, rowwise
from cgttrl_torch.fast.static_cache import PAGE

HALVES, FLOATS, WHOLES = ["*bf16"], ["*fp32"], ["*i64"]
KERNELS = [
    (attention._read, 4 * HALVES + 2 * FLOATS + 4 * WHOLES + 3 * ["i32"], [4, 16, PAGE, 128]),
    (attention._mix, [*2 * FLOATS, *HALVES, "i32"], [128, 16]),
    (rowwise._normalize, [*FLOATS, *HALVES, "fp32"], [960, 1024]),
    (rowwise._rotate, HALVES + 2 * FLOATS + 2 * HALVES, [960, 640, 64, 1024]),
    (rowwise._gate, 2 * HALVES, [2560, 1024]),
]


def shared_bytes(kernel, types, constants, capability):
    signature = dict(zip(kernel.arg_names, types + ["constexpr"] * len(constants), strict=True))
    source = ASTSource(kernel, signature, dict(zip(kernel.arg_names[len(types) :], constants, strict=True)))
    return triton.compile(source, target=GPUTarget("cuda", capability, 32)).metadata.shared


print(max(shared_bytes(*kernel, capability) for kernel in KERNELS for capability in (86, 90)))
