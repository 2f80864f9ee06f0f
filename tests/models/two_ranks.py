"""Run by torchrun. Rank 1 has no region to learn from: only background, and for the paper's method too little of it."""

from copy import deepcopy

import torch
from torch.nn.parallel import DistributedDataParallel

from tests.models.test_end_to_end import make, swapped_cases


def main():
    torch.distributed.init_process_group("gloo")
    probs, truths = swapped_cases(0, 2)
    batches = (probs.log(), truths), (probs.log()[..., 25:30, :4], truths[:, 25:30, :4])
    for method in "auto", "paper":
        model = make(truths, method).eval()
        torch.nn.init.dirac_(model.cnn.weight)
        assert model(*batches[0]).node > model(*batches[1]).node == 0
        alone, shared = deepcopy(model), DistributedDataParallel(model)
        for _ in range(2):  # a weight with no gradient would stop the second step
            shared(*batches[torch.distributed.get_rank()]).total.backward()
            (sum(alone(*batch).total for batch in batches) / 2).backward()
        for ours, expected in zip(model.parameters(), alone.parameters(), strict=True):
            torch.testing.assert_close(ours.grad, expected.grad)
        print("agreed", flush=True)
    torch.distributed.destroy_process_group()


if __name__ == "__main__":
    main()
