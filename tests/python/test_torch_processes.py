"""python -m haloconv, and several processes that train together."""

import json
import textwrap

import pytest
import torch

from torch_support import needs_gpu, python

PROGRAM = """
import os, sys
assert "torch" not in sys.modules
import beside
{first_import}
import torch

def convolve(name):
    torch.nn.functional.conv1d(torch.ones(1, 1, 3), torch.ones(1, 1, 2))
    print(name, sys.modules["haloconv.torch"].stats()["handled"], torch.cuda.is_initialized(), flush=True)

if __name__ == "__main__":
    print(sys.argv[1:])
    convolve("parent")
    if "spawn" in sys.argv:
        child = torch.multiprocessing.get_context("spawn").Process(target=convolve, args=("child",))
        child.start()
        child.join()
    sys.exit(7)
"""


def write_program(folder, first_import=""):
    (folder / "beside.py").touch()
    (folder / "train.py").write_text(PROGRAM.format(first_import=first_import))
    return folder / "train.py"


def test_an_unedited_program_and_the_processes_that_it_spawns(tmp_path):
    done = python("-m", "haloconv", "--cpu", "--report", write_program(tmp_path), "--cpu", "-m", "spawn", status=7)
    assert done.stdout == "['--cpu', '-m', 'spawn']\nparent 1 False\nchild 1 False\n"
    assert done.stderr.startswith("layer ")
    assert "1 handled, 0 passed on" in done.stderr


def test_a_module_that_imports_the_package_itself(tmp_path):
    write_program(tmp_path, "from haloconv.torch import stats")
    done = python("-m", "haloconv", "--cpu", "-m", "train", "--help", status=7, cwd=tmp_path)
    assert (done.stdout, done.stderr) == ("['--help']\nparent 1 False\n", "")


@pytest.mark.parametrize(("arguments", "message"), [([], "name the program"), (["absent.py"], "'absent.py' does not")])
def test_a_missing_program(arguments, message):
    assert message in python("-m", "haloconv", *arguments, status=2).stderr


DDP = """
import json, sys, torch, torch.distributed as dist
import haloconv.torch
from torch_support import assert_exact, results_of, small_network, true_results

def train(rank, folder, device):
    torch.manual_seed(0)
    model, x = small_network(device)
    expected = true_results(model, x)
    haloconv.torch.enable(fallback=False, cpu=True)
    dist.init_process_group("gloo", f"file://{folder}/store", rank=rank, world_size=2)
    y, *gradients = results_of(torch.nn.parallel.DistributedDataParallel(model), x[rank : rank + 1])
    assert_exact([y, *(2 * gradient for gradient in gradients)], [expected[0][rank : rank + 1], *expected[1:]])
    with open(f"{folder}/{rank}.json", "w") as file:
        json.dump(haloconv.torch.stats(), file)
    dist.destroy_process_group()

torch.multiprocessing.start_processes(train, tuple(sys.argv[1:]), 2, start_method="fork")
"""


def train_together(folder, device, cache):
    folder.mkdir()
    # The NVML check leaves CUDA unstarted, as it must be before a fork.
    variables = {"HALOCONV_CACHE_DIR": str(cache), "GLOO_SOCKET_IFNAME": "lo", "PYTORCH_NVML_BASED_CUDA_CHECK": "1"}
    python("-c", DDP, folder, device, **variables)
    return [json.loads((folder / f"{rank}.json").read_text()) for rank in range(2)]


@pytest.mark.linux
def test_ddp_on_two_processes_that_share_a_cache(tmp_path, device):
    cold = train_together(tmp_path / "cold", device, tmp_path / "cache")
    assert [(stats["handled"], stats["passed_on"]) for stats in cold] == [(11, 0)] * 2
    if device == "cuda":
        assert sum(stats["compiled"] for stats in cold) > 0
        assert [stats["compiled"] for stats in train_together(tmp_path / "warm", device, tmp_path / "cache")] == [0, 0]


@needs_gpu
def test_without_nvrtc_there_is_one_warning_and_the_model_runs(tmp_path):
    if torch.cuda.get_device_capability() != (9, 0):
        pytest.skip("on this card every call is passed on before a kernel is needed")
    code = """
        import torch, haloconv.torch
        haloconv.torch.enable()
        for c in (32, 64):
            conv = torch.nn.Conv3d(c, 32, 3).to("cuda", torch.half, memory_format=torch.channels_last_3d)
            conv(torch.ones(2, c, 64, 64, 64, device="cuda", dtype=torch.half)).sum().backward()
        block = torch.nn.Sequential(conv, torch.nn.InstanceNorm3d(32), torch.nn.ReLU())
        haloconv.torch.fuse(block)(torch.ones(2, 64, 8, 8, 8, device="cuda", dtype=torch.half))
        print(haloconv.torch.stats()["handled"])
    """
    done = python(
        "-c", textwrap.dedent(code), HALOCONV_CACHE_DIR=str(tmp_path), HALOCONV_NVRTC=str(tmp_path / "absent")
    )
    assert done.stdout == "0\n"
    assert done.stderr.count("RuntimeWarning") == 1
    assert "NVRTC" in done.stderr
