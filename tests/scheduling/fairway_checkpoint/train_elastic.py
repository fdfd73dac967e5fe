"""A data-parallel training run whose result does not depend on its number of ranks, which share each step's batch.

So that a test need not race it, attempts before the third dawdle.
"""

import json
import os
import time
from pathlib import Path

import torch
import torch.distributed as dist
from fairway_checkpoint import Checkpoints

STEPS, BATCH = 600, 24
dawdles = int(os.environ.get("FAIRWAY_ATTEMPT", "3")) < 3

dist.init_process_group("gloo")
rank, ranks = dist.get_rank(), dist.get_world_size()
torch.set_default_dtype(torch.float64)  # sums in another order then differ only in their last digits
torch.manual_seed(0)
layers = torch.nn.Linear(8, 16), torch.nn.Tanh(), torch.nn.Linear(16, 1)
model = torch.nn.parallel.DistributedDataParallel(torch.nn.Sequential(*layers))
optimizer = torch.optim.SGD(model.parameters(), lr=0.01, momentum=0.9)

checkpoints, step = Checkpoints(), 0
if path := checkpoints.resume_path():
    state = torch.load(path / "state.pt")
    model.load_state_dict(state["model"])
    optimizer.load_state_dict(state["optimizer"])
    step = state["step"]
    checkpoints.restored()

while step < STEPS:
    inputs = torch.randn(BATCH, 8, generator=torch.Generator().manual_seed(step))[rank::ranks]
    optimizer.zero_grad()
    torch.nn.functional.mse_loss(model(inputs), inputs.sin().sum(1, keepdim=True)).backward()
    optimizer.step()
    step += 1
    if rank == 0:
        weights = torch.cat([parameter.detach().flatten() for parameter in model.parameters()]).tolist()
        with Path(os.environ["STEPS_FILE"]).open("a") as steps:
            print(json.dumps({"step": step, "ranks": ranks, "weights": weights}), file=steps)
    time.sleep(0.3 * dawdles)

    if checkpoints.should_stop():
        with checkpoints.saving(step) as path:
            if rank == 0:
                state = {"model": model.state_dict(), "optimizer": optimizer.state_dict(), "step": step}
                torch.save(state, path / "state.pt")
        checkpoints.stop()

dist.barrier()
dist.destroy_process_group()
os._exit(0)  # Gloo's threads can outlive their group, and then abort Python's own shutdown
