"""Benchmarks, for a GPU.

`python -m benchmarks` runs a table of workloads, `benchmarks.norms` and `benchmarks.order` sweep
over sizes, and `benchmarks.plot` draws those sweeps. `benchmarks.distributions` varies the data,
and `benchmarks.sweep` the tiles. `benchmarks.ops` times each op beside eager PyTorch, and
`benchmarks.latency` the host's work. `benchmarks.models` and `benchmarks.functions` time the back
end of torch.compile, `benchmarks.autograd` derived backward passes, and `benchmarks.recipes`
fusions that users bring, through each interface.
"""
