"""A small data-parallel training run, whose weights depend on each rank's random state and on the optimiser's.

So that a test need not race it, its first attempt can dawdle from DAWDLE_FROM on, or hang in the save of HANG_AT.
"""

import hashlib
import os
import time

import torch
import torch.distributed as dist
from fairway_checkpoint import Checkpoints

STEPS, SAVE_EVERY = 400, 20
first = os.environ if os.environ.get("FAIRWAY_ATTEMPT") == "1" else {}

dist.init_process_group("gloo")
rank = dist.get_rank()
torch.manual_seed(rank)
layers = torch.nn.Linear(8, 32), torch.nn.ReLU(), torch.nn.Dropout(0.1), torch.nn.Linear(32, 1)
model = torch.nn.parallel.DistributedDataParallel(torch.nn.Sequential(*layers))
optimizer = torch.optim.Adam(model.parameters(), lr=0.01)

checkpoints, step = Checkpoints(), 0
if path := checkpoints.resume_path():
    state = torch.load(path / f"rank-{rank}.pt")
    model.load_state_dict(state["model"])
    optimizer.load_state_dict(state["optimizer"])
    torch.set_rng_state(state["random"])
    step = state["step"]
    checkpoints.restored()
print(f"rank {rank} starts at step {step}", flush=True)

while step < STEPS:
    inputs = torch.randn(16, 8)
    optimizer.zero_grad()
    torch.nn.functional.mse_loss(model(inputs), inputs.sin().sum(1, keepdim=True)).backward()
    optimizer.step()
    step += 1
    dawdles = step >= int(first.get("DAWDLE_FROM", STEPS + 1))
    time.sleep(0.3 * dawdles)

    stopping = checkpoints.should_stop()
    if stopping or (step % SAVE_EVERY == 0 and not dawdles):
        with checkpoints.saving(step) as path:
            state = {"model": model.state_dict(), "optimizer": optimizer.state_dict(), "random": torch.get_rng_state()}
            torch.save({**state, "step": step}, path / f"rank-{rank}.pt")
            if rank == 1 and first.get("HANG_AT") == str(step):
                os.truncate(path / "rank-1.pt", 100)
                (path / "hanging").touch()
                time.sleep(600)
    if stopping:
        checkpoints.stop()

weights = torch.cat([parameter.detach().flatten() for parameter in model.parameters()])
print(f"rank {rank} ends with weights {hashlib.sha256(str(weights.tolist()).encode()).hexdigest()}", flush=True)
dist.destroy_process_group()
os._exit(0)  # Gloo's threads can outlive their group, and then abort Python's own shutdown
