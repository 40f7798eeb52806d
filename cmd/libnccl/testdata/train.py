"""One rank of a DistributedDataParallel job whose ranks share the first GPU.

usage: train.py BACKEND RANK SIZE STORE_FILE [VICTIM_RANK idle|queued]

It prints one line of JSON: the losses and the median time of a step, or the exception
that the victim's death raised. That rank dies between two steps, or with a step's
calls queued behind a long kernel.
"""

import json
import os
import signal
import statistics
import sys
import time

import torch
import torch.distributed as dist

STEPS, FATAL_STEP, WIDTH, BATCH = 60, 10, 1024, 64

backend, rank, size, store = sys.argv[1], int(sys.argv[2]), int(sys.argv[3]), sys.argv[4]
kill_when = sys.argv[6] if sys.argv[5:6] == [str(rank)] else None

torch.cuda.set_device(0)
dist.init_process_group(backend, init_method="file://" + store, rank=rank, world_size=size)

torch.manual_seed(rank)  # the ranks start with different weights, which DDP's broadcast must overwrite
layers = [torch.nn.Linear(WIDTH, WIDTH), torch.nn.ReLU(), torch.nn.Linear(WIDTH, WIDTH), torch.nn.ReLU(), torch.nn.Linear(WIDTH, 1)]
model = torch.nn.parallel.DistributedDataParallel(torch.nn.Sequential(*layers).cuda(), device_ids=[0])
optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
inputs = torch.randn(BATCH, WIDTH).cuda()
targets = inputs[:, :8].sum(dim=1, keepdim=True)

losses, times = [], []
try:
    for step in range(STEPS):
        if step == FATAL_STEP and kill_when:
            if kill_when == "queued":
                torch.cuda._sleep(10**10)
                model(inputs).sum().backward()
            os.kill(os.getpid(), signal.SIGKILL)
        start = time.perf_counter()
        optimizer.zero_grad()
        loss = torch.nn.functional.mse_loss(model(inputs), targets)
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
        times.append(time.perf_counter() - start)
except RuntimeError as error:
    print(json.dumps({"exception": f"{type(error).__name__}: {error}"}), flush=True)
    os._exit(0)

dist.barrier()
dist.destroy_process_group()
print(json.dumps({"losses": losses, "step_ms": statistics.median(times) * 1e3}))
