"""The plans of all ranks of a mesh, without processes. Threads stand in for them where they run."""

import threading
from concurrent.futures import ThreadPoolExecutor
from random import Random
from unittest.mock import patch

import pytest
import torch
from torch.distributed.tensor import Partial, Shard
from torch.distributed.tensor.placement_types import _StridedShard

from frontend.ir import Map
from fusion import FusionError
from fusion.interop.dtensor import runner, transfers
from fusion.interop.dtensor.program import make_program
from fusion.interop.dtensor.sharding import Place, sharding_of
from fusion.passes.cheapen import cheapen
from fusion.runtime.executor import Executor
from python_tests.dtensor_cases import S0, S1, R, X, hard_rows, noise, whole_numbers
from python_tests.helpers import BOOL, FLOATS, INTS, assert_matches, define, name_of
from python_tests.order_references import bits_of
from python_tests.programs.program import random_program
from python_tests.programs.stand_in import NUMPY


def places(mesh):
    return Place(mesh, (0,) * len(mesh)).peers(*range(len(mesh)))


def plan(fd, inputs, placements, place, is_fused=True):
    call = fd._recorded().bind(list(inputs)).with_generator()
    return make_program(call, dict(enumerate(placements)), place, is_fused)


def shard(whole, placements, place):
    spans = map(place.span, whole.shape, sharding_of(placements, whole.ndim))
    return whole[tuple(slice(span.start, span.stop) for span in spans)]


class Collectives:
    """Those of torch.distributed, among threads. A group is a place and a mesh dim."""

    def __init__(self, mesh):
        groups = {tuple(x.peers(dim)) for x in places(mesh) for dim in range(len(mesh))}
        self.barriers = {peers: threading.Barrier(len(peers), timeout=120) for peers in groups}
        self._sent = {}

    def all_gather_single(self, received, sent, group):
        received.copy_(torch.cat(self._swap(sent, *group)))

    def all_to_all_single(self, received, sent, receives, sends, group):
        place, mesh_dim = group
        got = [x[place.coordinate[mesh_dim]] for x in self._swap(sent.split(sends), *group)]
        assert [*map(len, got)] == receives
        received.copy_(torch.cat(got))

    def _swap(self, sent, place, mesh_dim):
        peers, self._sent[place] = tuple(place.peers(mesh_dim)), sent
        self.barriers[peers].wait()
        got = [self._sent[peer] for peer in peers]
        self.barriers[peers].wait()
        return got


def transfers_of(program):
    return tuple(
        tuple((type(x.op), x.op.serial, getattr(x.op, "mesh_dim", None)) for x in stage.transfers)
        for stage in program.stages
    )


def sharded_results(fd, inputs, placements, mesh, backend="torch"):
    """Each result of each rank, with that part of the unsharded one."""
    programs = {x: plan(fd, inputs, placements, x, backend != "torch") for x in places(mesh)}
    assert len({transfers_of(program) for program in programs.values()}) == 1
    collectives = Collectives(mesh)

    def run(place):
        local = [shard(*each, place) for each in zip(inputs, placements, strict=True)]
        try:
            run_stages = runner.Runner(programs[place], torch.device("cpu"), backend)
            return run_stages(local, lambda mesh_dim: (place, mesh_dim))
        except threading.BrokenBarrierError:
            return None  # another rank has the error
        except BaseException:
            for barrier in collectives.barriers.values():
                barrier.abort()
            raise

    with patch.object(runner, "dist", collectives), ThreadPoolExecutor(len(programs)) as pool:
        found = dict(zip(programs, pool.map(run, programs), strict=True))
    expected = dict(zip(fd._graph.returns, fd.execute(inputs, backend="torch"), strict=True))
    return [
        (found[place][at], shard(expected[at], result.placements, place))
        for place, program in programs.items()
        for at, result in program.results.items()
    ]


def check_seed(seed, backend):
    """Gives whether the sharding that it drew was accepted."""
    rng = Random(seed)
    drawn = random_program(rng, "exact", length=rng.randint(1, 8), xp=NUMPY)
    inputs = [x.cpu() for x in drawn.graph.inputs.values()]
    mesh = rng.choice([(2,), (3,), (5,), (2, 2), (2, 3), (3, 1)])
    options = [[R, *map(Shard, [*range(x.ndim)] * 2)] for x in inputs]
    placements = [tuple(rng.choice(each) for _ in mesh) for each in options]
    fd = define(drawn.build, inputs)
    with patch.object(transfers, "MOST_GATHERED_BYTES", rng.choice([0, 2**20, 2**20])):
        try:
            pairs = sharded_results(fd, inputs, placements, mesh, backend)
        except FusionError as error:
            if "redistribute(placements=" not in str(error):
                raise
            return False
    for got, wanted in pairs:
        assert_matches(got, wanted, f"seed {seed}, {placements} on {mesh}:\n{drawn}")
    return True


@pytest.mark.parametrize(("backend", "count"), [("torch", 120), ("interpreter", 5)])
def test_any_graph_on_any_sharding_is_right_or_refused(backend, count):
    assert sum(check_seed(seed, backend) for seed in range(count)) > count / 2


def counted(fd, x):
    ops = fd.ops
    return *ops.median(x, 1), *ops.nanmedian(x, 1), *ops.kthvalue(x, 6, 1), *ops.topk(x, 1, 1)


@pytest.mark.parametrize("dtype", FLOATS, ids=name_of)
def test_counting_keeps_the_bits_of_zeros_and_nans(dtype):
    # No dim has a row for each rank, and one rank has no element.
    x = hard_rows(dtype)[[*range(7), 0]].view(2, 2, 2, 7).movedim(3, 1)
    for got, wanted in sharded_results(define(counted, [x]), [x], [(S1,)], (5,)):
        assert torch.equal(bits_of(got), bits_of(wanted))


@pytest.mark.parametrize("dtype", BOOL + INTS, ids=name_of)
def test_counting_reaches_the_ends_of_an_int(dtype):
    low, high = (0, 1) if dtype in BOOL else (torch.iinfo(dtype).min, torch.iinfo(dtype).max)
    x = torch.tensor([[high, low, low, high, low, 1, low], [high] * 6 + [0]], dtype=dtype)
    for got, wanted in sharded_results(define(counted, [x]), [x], [(S1, S1)], (2, 2)):
        assert_matches(got, wanted)


@pytest.mark.parametrize("how", ["linear", "lower", "higher", "midpoint", "nearest"])
def test_counted_quantiles(how):
    x = torch.stack([hard_rows(torch.half)[[0, 2]], whole_numbers(2, 7).half()])
    fd = define(lambda fd, x: fd.ops.quantile(x, [0, 0.25, 0.75, 1], 2, interpolation=how), [x])
    for got, wanted in sharded_results(fd, [x], [(Shard(2),)], (3,)):
        assert_matches(got, wanted)


@pytest.mark.parametrize("shape", [(), (0,), (1,), (5,)], ids=str)
@pytest.mark.parametrize("placement", [R, S0, S1], ids=str)
def test_a_tensor_of_fractions(placement, shape):
    inputs = [noise(2, 11), noise(*shape).sigmoid()]
    fd = define(lambda fd, x, q: fd.ops.quantile(x, q, 1), inputs)
    for own in (R, S0) if shape in [(0,), (1,)] else (R,):
        for got, wanted in sharded_results(fd, inputs, [(placement,), (own,)], (3,)):
            assert_matches(got, wanted)


def test_attention_and_its_gradients_follow_the_batch():
    def build(fd, q, k):
        output, logsumexp, *state = fd.ops.sdpfa_fwd(q, k, k)
        gradients = fd.ops.sdpfa_bwd(q, q, k, k, output, logsumexp, None, None, *state, None)
        return output, *gradients

    inputs = [noise(2, 2, 5, 8), noise(2, 2, 6, 8)]
    for got, wanted in sharded_results(define(build, inputs), inputs, [(S0,), (S1,)], (3,)):
        torch.testing.assert_close(got, wanted)


def large_plan(build, shape, is_fused=True):
    x = torch.empty(shape, device="meta")
    return plan(define(build, [x]), [x], [(Shard(len(shape) - 1),)], places((8,))[3], is_fused)


SPREAD_OUT = {
    "median": lambda fd, x: fd.ops.median(x, -1),
    "quantile": lambda fd, x: fd.ops.quantile(x, 0.3, -1),
    "topk": lambda fd, x: fd.ops.topk(x, 9),
    "dropout": lambda fd, x: fd.ops.cast(fd.ops.rand_like(x) < 0.5, torch.float32) * x,
    "broadcast": lambda fd, x: x - fd.ops.exp(fd.ops.expand(fd.ops.sum(x), x.shape())),
    "sum": lambda fd, x: fd.ops.sum(x, -1),
}


@pytest.mark.parametrize("shape", [(2**23,), (3, 2**20), (2**20, 8), (4096, 1001)], ids=str)
@pytest.mark.parametrize("name", SPREAD_OUT)
def test_no_rank_holds_much_more_than_its_share(name, shape):
    if name == "topk":
        shape = (*shape[:-1], max(shape[-1], 100))
    program = large_plan(SPREAD_OUT[name], shape, is_fused=False)
    largest = max(node.numel for stage in program.stages for node in stage.graph.nodes)
    assert largest <= 1.1 * torch.Size(shape).numel() / 8


def test_each_round_of_counting_reads_the_shard_once():
    for stage in large_plan(SPREAD_OUT["quantile"], (2**26,)).stages:
        reads = [torch.empty(x.shape, dtype=x.dtype, device="meta") for x in stage.reads]
        assert Executor(stage.graph).explain(reads, "h200").bytes_moved < 1.1 * 4 * 2**26 / 8


def test_the_plan_does_not_grow_with_the_number_of_fractions():
    def nodes(count):
        inputs = [noise(100), torch.rand(count)]
        fd = define(lambda fd, x, q: fd.ops.quantile(x, q), inputs)
        return [len(x.graph.nodes) for x in plan(fd, inputs, [(S0,), (R,)], places((2,))[0]).stages]

    assert nodes(1000) == nodes(10)


def test_stages_do_not_grow_with_the_number_before_them():
    def largest_stage(steps):
        def build(fd, x):
            for _ in range(steps):
                x = x - fd.ops.mean(x, 1, keepdim=True)
            return x

        stages = large_plan(build, (4, 64)).stages
        assert len(stages) == steps + 1
        return max(len(stage.graph.nodes) for stage in stages)

    assert largest_stage(300) == largest_stage(100)


def test_a_value_that_two_stages_compute_has_the_same_bits_in_both():
    def build(fd, x):
        y = fd.ops.cast(fd.ops.exp(x), torch.bfloat16)
        return y, fd.ops.median(y, 1).values

    for stage in large_plan(build, (64, 64)).stages:
        assert Map("exp_fast") not in {node.op for node in cheapen(stage.graph).nodes}


def overwrite(fd, x, y):
    fd.add_output(y, alias_input=x)
    return ()


Q = noise(2, 2, 4, 8)
REFUSED = {
    r"reshape: needs dim 1 of an operand whole.*\[7, 10\] with placements \[Shard\(dim=1\)": (
        lambda fd, x: fd.ops.reshape(x, [-1]),
        [(X, S1, R)],
    ),
    r"add: .*\[Shard\(dim=1\), Shard\(dim=0\)\] on a mesh of \[2, 2\]": (
        lambda fd, x, y: x + y,
        [(X, S0, S1), (X, S1, S0)],
    ),
    "flip: .*along one mesh dim only": (lambda fd, x: fd.ops.flip(x, 0), [(X, S0, S0)]),
    "topk: a result of 5 along": (lambda fd, x: fd.ops.topk(x, 5), [(X[0], S0, R)]),
    "index_select: a result of 10 along": (
        lambda fd, x, at: fd.ops.index_select(x, at, 0),
        [(X[0], S0, R), (torch.arange(10), R, R)],
    ),
    "quantile: needs dim 0": (
        lambda fd, x, q: fd.ops.quantile(x, q, 1),
        [(X, S0, R), (torch.tensor([0.1, 0.5]), R, S0)],
    ),
    "linear: needs dim 0": (lambda fd, x, w: fd.ops.linear(x, w), [(X, S0, R), (X[:3], S0, R)]),
    "sdpfa_fwd: needs dim 2": (lambda fd, q: fd.ops.sdpfa_fwd(q, q, q)[0], [(Q, Shard(2), R)]),
    r"alias_input \(input 0\): it must be sharded": (overwrite, [(X, R, R), (X, S0, R)]),
    r"alias_input \(input 0\) must not be Partial": (overwrite, [(X, Partial(), R), (X, R, R)]),
    r"input 0 has \[Partial\(avg": (lambda fd, x: -x, [(X.int(), Partial("avg"), R)]),
    r"input 0 has \[Partial\(max": (lambda fd, x: -x, [(X, Partial("max"), Partial())]),
    r"input 0 has \[_StridedShard": (lambda fd, x: -x, [(X, _StridedShard(0, split_factor=2), S0)]),
}


@pytest.mark.parametrize("message", REFUSED)
def test_a_refusal_names_the_placements_that_mend_it(message):
    build, given = REFUSED[message]
    inputs, placements = [x[0] for x in given], [x[1:] for x in given]
    fd, place = define(build, inputs), places((2, 2))[0]
    with pytest.raises(FusionError, match=message) as raised:
        plan(fd, inputs, placements, place)
    advice = str(raised.value).split("placements=")[1].split(") on")[0]
    at = int(message.startswith(("add", "linear", "quantile")))
    placements[at] = eval(advice, vars(torch.distributed.tensor))
    plan(fd, inputs, placements, place)


def test_the_dropout_of_attention_is_refused():
    fd = define(lambda fd, q: fd.ops.sdpfa_fwd(q, q, q, dropout_p=0.5)[0], [Q])
    with pytest.raises(FusionError, match=r"sdpfa_fwd: .*dropout_p must be 0; got 0\.5"):
        plan(fd, [Q], [(S0,)], places((2,))[0])
