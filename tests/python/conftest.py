import pytest
import torch
from hypothesis import settings

import haloconv.torch

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")
pytest.register_assert_rewrite("torch_support", "fuse_support")
torch.set_num_threads(1)


@pytest.fixture(params=["cpu", "cuda"], scope="session")
def device(request):
    if request.param == "cuda" and not torch.cuda.is_available():
        pytest.skip("needs a GPU")
    return request.param


@pytest.fixture(autouse=True)
def fresh_start():
    torch.manual_seed(0)
    haloconv.torch.reset_stats()
    yield
    haloconv.torch.disable()
