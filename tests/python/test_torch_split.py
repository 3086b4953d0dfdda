"""A volume split along depth gives the unsplit output and gradients. The cases are in split_worker.py."""

import json

import pytest

import split_worker
from torch_support import python


@pytest.fixture(scope="module", params=[2, 3], ids="{} processes".format)
def outcomes(request, tmp_path_factory, device):
    folder = tmp_path_factory.mktemp("split")
    # The NVML check leaves CUDA unstarted, as it must be before a fork.
    python(
        split_worker.__file__, folder, device, request.param, GLOO_SOCKET_IFNAME="lo", PYTORCH_NVML_BASED_CUDA_CHECK="1"
    )
    return [json.loads((folder / f"{rank}.json").read_text()) for rank in range(request.param)]


@pytest.mark.parametrize("case", [case.__name__ for case in split_worker.CASES])
def test_on_every_rank(outcomes, case):
    results = [outcome.get(case, "an earlier case failed") for outcome in outcomes]
    assert set(results) == {"passed"}, "\n".join(results)
