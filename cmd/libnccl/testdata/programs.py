"""Ordinary PyTorch programs for two ranks that share the first GPU.

usage: programs.py RANK STORE_FILE PROGRAM...

Rank 0 prints one line of JSON for each program, with the numbers that both ranks have computed. They
must not depend on which library provides NCCL.
"""

import datetime
import faulthandler
import json
import os
import sys

import torch
import torch.distributed as dist
from torch import nn

WIDTH, BATCH, SIZE = 256, 8, 2
rank, store_file = int(sys.argv[1]), sys.argv[2]
peer = 1 - rank
store = dist.FileStore(store_file, SIZE)


def numbers(count=1000):
    return torch.arange(count, device="cuda", dtype=torch.float32) * (rank + 1)


def model(layers=2):
    torch.manual_seed(0)
    return nn.Sequential(*(part for _ in range(layers) for part in (nn.Linear(WIDTH, WIDTH), nn.ReLU()))).cuda()


def batch(seed):
    return torch.randn(BATCH, WIDTH, generator=torch.Generator().manual_seed(seed)).cuda()


def train(net, inputs, steps=4):
    optimizer = torch.optim.SGD(net.parameters(), lr=0.05)
    losses = []
    for _ in range(steps):
        optimizer.zero_grad()
        loss = net(inputs).square().mean()
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
    return losses


def collectives():
    x = numbers()
    gathered, scattered, exchanged = torch.empty(2000, device="cuda"), torch.empty(500, device="cuda"), torch.empty_like(x)
    dist.all_gather_into_tensor(gathered, x)
    dist.reduce_scatter_tensor(scattered, x, op=dist.ReduceOp.AVG)
    dist.all_to_all_single(exchanged, x)
    uneven = torch.empty([300 + 300, 700 + 700][rank], device="cuda")
    dist.all_to_all_single(uneven, x, [len(uneven) // 2] * 2, [300, 700])
    half = x.bfloat16()
    dist.all_reduce(half)
    dist.broadcast(x, 1)
    objects = [None] * SIZE
    dist.all_gather_object(objects, rank + 5)
    return [t.double().sum().item() for t in (gathered, scattered, exchanged, uneven, half, x)] + objects


def all_reduce_then_tell_the_peer():
    x = numbers()
    dist.all_reduce(numbers())
    torch.cuda.synchronize()
    if rank == 1:
        store.wait(["posted"])
    work = dist.all_reduce(x, async_op=True)
    store.set("posted", "1")
    work.wait()
    return [x.sum().item()]


def irecv_then_tell_the_sender():
    x = numbers()
    move = [dist.irecv, dist.isend][rank]
    move(numbers(), peer).wait()  # this makes the communicator of the pair
    torch.cuda.synchronize()
    if rank == 1:
        store.wait(["receiving"])
    work = move(x, peer)
    store.set("receiving", "1")
    work.wait()
    return [x.sum().item()]


def exchange():
    sent, received = [numbers(n) for n in (3, 1 << 20)], [torch.empty(n, device="cuda") for n in (3, 1 << 20)]
    calls = [dist.P2POp(dist.isend, t, peer) for t in sent] + [dist.P2POp(dist.irecv, t, peer) for t in received]
    for work in dist.batch_isend_irecv(calls):
        work.wait()
    return [t.double().sum().item() for t in received]


def warm_up(step, times=3):
    side = torch.cuda.Stream()
    side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side):
        for _ in range(times):
            step()
    torch.cuda.current_stream().wait_stream(side)
    torch.cuda.synchronize()


def graphs():
    x, received, gathered = numbers(), numbers(), torch.empty(2000, device="cuda")

    def step():
        y = x * 2
        dist.all_reduce(y)
        dist.all_gather_into_tensor(gathered, y + rank)
        for work in dist.batch_isend_irecv([dist.P2POp(dist.isend, x, peer), dist.P2POp(dist.irecv, received, peer)]):
            work.wait()

    warm_up(step)
    captured = [torch.cuda.CUDAGraph() for _ in range(2)]
    for graph in captured:
        with torch.cuda.graph(graph):
            step()
    results = []
    for i in range(6):
        x.fill_(i + rank)
        captured[i % 2].replay()
        dist.all_reduce(x)
        results += [t.sum().item() for t in (x, received, gathered)]
    return results


def ddp():
    return train(nn.parallel.DistributedDataParallel(model(), device_ids=[0]), batch(rank))


def ddp_in_a_graph():
    inputs, loss = batch(rank), torch.zeros((), device="cuda")
    with torch.cuda.stream(torch.cuda.Stream()):
        net = nn.parallel.DistributedDataParallel(model(), device_ids=[0])
    torch.cuda.synchronize()
    optimizer = torch.optim.SGD(net.parameters(), lr=0.05)

    def step():
        optimizer.zero_grad()
        current = net(inputs).square().mean()
        current.backward()
        optimizer.step()
        loss.copy_(current.detach())

    warm_up(step, 11)  # DistributedDataParallel needs that many
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        step()
    return [(graph.replay(), loss.item())[1] for _ in range(4)]


def fsdp():
    from torch.distributed.fsdp import fully_shard

    net = model()
    for layer in net[::2]:
        fully_shard(layer)
    return train(fully_shard(net), batch(rank))


def tensor_parallel_model():
    from torch.distributed.tensor.parallel import ColwiseParallel, RowwiseParallel, parallelize_module

    return parallelize_module(model(), dist.init_device_mesh("cuda", (SIZE,)), {"0": ColwiseParallel(), "2": RowwiseParallel()})


def tensor_parallel():
    return train(tensor_parallel_model(), batch(0))


def tensor_parallel_in_a_graph():
    net, inputs, total = tensor_parallel_model(), batch(0), torch.zeros((), device="cuda")

    @torch.no_grad()
    def step():
        total.copy_(net(inputs).sum())

    warm_up(step)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        step()
    return [(inputs.copy_(batch(seed)), graph.replay(), total.item())[2] for seed in range(3)]


def pipeline_parallel():
    from torch.distributed.pipelining import PipelineStage, Schedule1F1B

    part = model(4)[4 * rank : 4 * rank + 4]
    schedule = Schedule1F1B(PipelineStage(part, rank, SIZE, torch.device("cuda", 0)), 4, loss_fn=nn.functional.mse_loss)
    for _ in range(2):
        if rank == 0:
            schedule.step(batch(0))
        else:
            schedule.step(target=batch(1))
    return [p.grad.abs().sum().item() for p in part.parameters()]


def compiled_with_graphs():
    from torch.distributed._functional_collectives import all_reduce

    @torch.compile(mode="reduce-overhead")
    def step(x):
        return all_reduce(x * 2, "sum", dist.group.WORLD) + 1

    dist.all_reduce(numbers())
    return [step(numbers() + i).sum().item() for i in range(5)]


def a_peer_never_calls():
    group = dist.new_group(timeout=datetime.timedelta(seconds=2))
    x = numbers()
    dist.all_reduce(x, group=group)
    torch.cuda.synchronize()
    timed_out = False
    if rank == 0:
        try:
            dist.all_reduce(x, group=group, async_op=True).wait(datetime.timedelta(seconds=1))
        except RuntimeError as error:
            timed_out = "timeout" in str(error).lower()
        store.set("timed out", "1")
    store.wait(["timed out"])
    return [float(timed_out)]


faulthandler.dump_traceback_later(int(os.environ.get("PROGRAM_SECONDS", "100")), exit=True)
torch.cuda.set_device(0)
dist.init_process_group("nccl", store=store, rank=rank, world_size=SIZE)
for name in sys.argv[3:]:
    store.set(f"{name} {rank}", json.dumps(globals()[name]()))
    both = [number for each in range(SIZE) for number in json.loads(store.get(f"{name} {each}"))]
    if rank == 0:
        print(json.dumps({"program": name, "numbers": both}), flush=True)
os._exit(0)  # a program may have left a communicator that has failed
