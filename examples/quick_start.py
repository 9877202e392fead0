"""Record a fusion, look at its plan and its kernel, run it and check the result."""

import torch

from fusion import FusionDefinition

device, backend = ("cuda", "triton") if torch.cuda.is_available() else ("cpu", "interpreter")
t0, t1 = torch.randn(2, 64, 1024, device=device)

with FusionDefinition() as fd:
    x, y = fd.from_pytorch(t0), fd.from_pytorch(t1)
    d = fd.ops.sub(x, y, alpha=2)
    fd.add_output(d - fd.ops.median(d, 1, keepdim=True).values)

plan = fd.explain([t0, t1])
kernel = plan.kernels[0]
start = kernel.source.index(
    f"def {kernel.code.name}("
)  # the source also holds what the kernel calls
print(*kernel.source[start:].splitlines()[:16], "    ...\n", sep="\n")
print(plan)

(out,) = fd.execute([t0, t1], backend=backend)
expected = t0 - 2 * t1
expected -= expected.median(1, keepdim=True).values
assert torch.equal(out, expected)
print(f"The {backend} back end matches torch.")
