"""Whether our results are right. A check takes the torch function, the inputs and the results."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

Check = Callable[[Callable[..., Any], Sequence[Tensor], Sequence[Tensor]], None]

_WIDER = {
    torch.bfloat16: torch.float32,
    torch.float16: torch.float32,
    torch.float32: torch.float64,
    torch.complex64: torch.complex128,
}
# What float32 arithmetic may lose, in epsilons: a sum of 65,536 terms in a row loses about 100.
ARITHMETIC = 200


def as_list(results: Any) -> list[Any]:
    return list(results) if isinstance(results, tuple) else [results]


def exact(function, inputs, results) -> None:
    torch.testing.assert_close(
        list(results), as_list(function(*inputs)), rtol=0, atol=0, equal_nan=True
    )


def close(function, inputs, results) -> None:
    """Against `function` of wider inputs, so that the only error is ours."""
    expected = as_list(function(*(x.to(_WIDER.get(x.dtype, x.dtype)) for x in inputs)))
    for position, (result, wanted) in enumerate(zip(results, expected, strict=True)):
        _assert_close(result, wanted, f"output {position}")


def _assert_close(result: Tensor, wanted: Tensor, label: str) -> None:
    assert result.shape == wanted.shape, f"{label}: shape {result.shape}, not {wanted.shape}"
    info = torch.finfo(result.dtype)
    relative = info.eps / 2 + ARITHMETIC * min(info.eps, torch.finfo(torch.float32).eps)
    error, size = (result - wanted).abs(), wanted.abs()
    norm = torch.linalg.vector_norm(size).item()
    norm_error = torch.linalg.vector_norm(error).item() / norm
    # Where terms cancel, the error follows their size: take the typical element's for it.
    typical = norm / wanted.numel() ** 0.5
    cancellation = typical * (info.eps / 4 if result.itemsize == 2 else 8 * relative)
    subnormal_step = info.tiny * info.eps
    worst = error.div_(size.mul_(relative).add_(cancellation + subnormal_step)).max().item()
    assert norm_error <= relative, f"{label}: relative error {norm_error:.2g} over {relative:.2g}"
    assert worst <= 1, f"{label}: an element is off by {worst:.3g} times its bound"
