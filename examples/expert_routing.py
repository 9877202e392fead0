"""Send each token to its best experts, with weights that add up to 1."""

import torch

from fusion import DataType, FusionDefinition

with FusionDefinition() as route:
    ops = route.ops
    logits = route.define_tensor([-1, -1], dtype=DataType.BFloat16)  # tokens, experts
    k = route.define_scalar(DataType.Int)
    best, experts = ops.topk(ops.softmax(logits, 1, DataType.Float), k)
    route.add_output(best / ops.sum(best, 1, keepdim=True))
    route.add_output(experts)

if __name__ == "__main__":
    device, backend = ("cuda", "triton") if torch.cuda.is_available() else ("cpu", "interpreter")
    scores = torch.randn(256, 64, dtype=torch.bfloat16, device=device)

    weights, chosen = route.execute([scores, 4], backend=backend)
    print(route.explain([scores, 4]))

    # Of experts that tie, torch's topk takes any. Ours takes the first, as a stable sort does.
    top, order = (part[:, :4] for part in scores.sort(descending=True, stable=True))
    assert torch.equal(chosen, order)
    torch.testing.assert_close(weights, top.float().softmax(1))
    print(f"The first token goes to experts {chosen[0].tolist()}. The result matches torch.")
