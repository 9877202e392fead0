"""Centre sensor readings by their exact medians, when each process holds only some of the samples.

Start it with torchrun:
torchrun --standalone --local-addr 127.0.0.1 --nproc-per-node 2 examples/sharded_statistics.py
"""

import os

import torch
import torch.distributed as dist
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.tensor import Shard, distribute_tensor

from fusion import DataType, FusionDefinition, execute_with_dtensors

with FusionDefinition() as centre:
    ops = centre.ops
    x = centre.define_tensor([-1, -1], dtype=DataType.Float)  # sensors by samples
    centre.add_output(x - ops.median(x, 1, keepdim=True).values)
    centre.add_output(ops.mean(x, 1))
    centre.add_output(ops.amax(x))

if __name__ == "__main__":
    if "LOCAL_RANK" not in os.environ:
        raise SystemExit(__doc__)  # which has the command
    has_gpus = torch.cuda.device_count() >= int(os.environ["LOCAL_WORLD_SIZE"])  # one for each
    device, backend = ("cuda", "triton") if has_gpus else ("cpu", "interpreter")
    if has_gpus:
        torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
    dist.init_process_group("nccl" if has_gpus else "gloo")
    mesh = init_device_mesh(device, (dist.get_world_size(),))

    torch.manual_seed(0)
    whole = 20 + 3 * torch.randn(6, 1001, device=device)  # only so that the result can be checked
    readings = distribute_tensor(whole, mesh, [Shard(1)])

    results = execute_with_dtensors(centre, [readings], backend=backend)

    expected = whole - whole.median(1, keepdim=True).values, whole.mean(1), whole.amax()
    torch.testing.assert_close([result.full_tensor() for result in results], expected)
    if dist.get_rank() == 0:
        for name, result in zip(("centred", "means", "peak"), results, strict=True):
            local = list(result.to_local().shape)
            print(f"{name}: {list(result.shape)} as {list(result.placements)}, {local} on rank 0")
        print(f"{mesh.size()} ranks on {device}. The result matches torch.")
    dist.destroy_process_group()
