"""What differs on Windows. scripts/windows runs these under Wine, on the built wheel."""

import json
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import haloconv

pytestmark = pytest.mark.skipif(os.name != "nt", reason="needs Windows")
FOREIGN = "größe 卷积 🙂"
LAYER = "n=2 c=16 k=16 input=8x8x8 filter=3 pad=1 dtype=f16 passes=f"


def run(*arguments, status=0, stdin=None, **variables):
    environment = {name: value for name, value in {**os.environ, **variables}.items() if value is not None}
    command = [os.environ["HALOCONV_PROGRAM"], *map(str, arguments)]
    result = subprocess.run(command, env=environment, input=stdin or b"", capture_output=True, check=False)
    assert result.returncode == status, result.stderr
    return result.stdout if status == 0 else result.stderr.decode()


@pytest.fixture
def folder(tmp_path):
    (tmp_path / FOREIGN).mkdir()
    return tmp_path / FOREIGN


def test_the_package_convolves_on_many_threads():
    random = np.random.default_rng(0)
    x, w = (random.integers(-2, 3, shape).astype(np.float32) for shape in ((2, 24, 40, 41), (19, 24, 3, 3)))
    windows = np.lib.stride_tricks.sliding_window_view(x, (3, 3), (2, 3))
    expected = np.einsum("nchwij,kcij->nkhw", windows, w)

    def convolve(_):
        with pytest.raises(haloconv.InvalidArgumentError):
            haloconv.conv(x, w, stride=0)
        return haloconv.conv(x, w)

    for _ in range(3):  # Threads that end run the library's destructors.
        with ThreadPoolExecutor(4) as pool:
            assert all(np.array_equal(y, expected) for y in pool.map(convolve, range(8)))


def test_the_library_sees_variables_that_python_sets():
    script = "import os, haloconv; haloconv.conv([[[1.]]], [[[1.]]]); os.environ['HALOCONV_LOG'] = '1';"
    script += "haloconv.conv([[[1., 2.]]], [[[1.]]])"
    log = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stderr
    assert log.count("haloconv check") == 1


def test_files_and_streams_outside_ascii_keep_their_bytes(folder):
    x = np.frombuffer(b"\n\r\n\x1a" * 6, np.float32).reshape(1, 1, 6) * np.float32(1)
    np.save(folder / "x.npy", x)
    np.save(folder / "w.npy", np.ones((1, 1, 1), np.float32))
    conv = ["conv", "--input", folder / "x.npy", "--weight", folder / "w.npy", "--output"]
    for _ in range(2):  # The second replaces the first.
        run(*conv, folder / f"{FOREIGN}.npy")
    assert np.array_equal(np.load(folder / f"{FOREIGN}.npy"), x)
    assert run(*conv, "-") == (folder / f"{FOREIGN}.npy").read_bytes()
    assert sorted(path.name for path in folder.iterdir()) == [f"{FOREIGN}.npy", "w.npy", "x.npy"]
    refusal = run(*conv, folder / "X.NPY", status=2)
    assert "it is also an input" in refusal
    assert FOREIGN in refusal


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-16-be", "cp1252"])
def test_text_as_windows_saves_it(encoding):
    text = "name,c,k,input,filter,passes\r\ngröße,1,1,4,1,f\r\n".encode(encoding)
    assert json.loads(run("explain", "-", "--json", stdin=text))[0]["name"] == "größe"


def test_problem_files_outside_ascii_include_each_other(folder):
    (folder / FOREIGN).write_text("mb1ic2ih4oc2kh1\n")
    (folder / "batch").write_text(f'--dir=FWD_D "--batch={FOREIGN}"\n', encoding="utf-8")
    assert len(json.loads(run("explain", folder / "batch", "--json"))) == 1


def test_kernels_compile_into_the_users_cache(folder):
    variables = {"HALOCONV_CACHE_DIR": None, "LOCALAPPDATA": str(folder)}
    precompile = ["precompile", LAYER, "--arch", "sm_86,sm_90", "--json"]
    assert all(row["compiled"] == row["kernels"] > 0 for row in json.loads(run(*precompile, **variables)))
    kernels = list(folder.glob("haloconv/kernels-v1/*.kernel"))
    assert kernels
    assert all(kernel.read_bytes().split(b"\n", 1)[1].startswith(b"\x7fELF") for kernel in kernels)
    assert [row["compiled"] for row in json.loads(run(*precompile, HALOCONV_NVRTC="absent.dll", **variables))] == [0, 0]


def test_a_cache_that_everyone_can_write_is_skipped():
    assert "writable by other users" in run(
        "precompile", LAYER, "--arch", "sm_86", HALOCONV_CACHE_DIR="Z:/tmp", status=3
    )


def test_measurements_are_stored_and_found(folder):
    run("find", LAYER, "--top", 2, HALOCONV_CACHE_DIR=str(folder))
    assert json.loads(run("explain", LAYER, "--json", HALOCONV_CACHE_DIR=str(folder)))[0]["measured"]


def test_every_pass_checks_out_on_inputs_that_repeat():
    run("check", "n=2 c=8 k=8 input=64x96x96 filter=3 pad=1 dtype=f32", "--exact")


def test_the_doctor_names_the_missing_driver():
    assert "nvcuda.dll" in run("check", LAYER, "--device", "cuda", status=3)
    assert json.loads(run("doctor", "--json", "--device", "cpu"))["nvrtc"]["path"].endswith("nvrtc64_120_0.dll")
