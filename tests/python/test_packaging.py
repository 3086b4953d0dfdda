"""The package installs from a wheel, an sdist and a git URL, and works away from the checkout and without PyTorch.

Each of the three builds the C++, but ccache compiles it for the first only.
"""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import haloconv

ROOT = Path(__file__).resolve().parents[2]
pytest.importorskip("scikit_build_core")
pytest.importorskip("build")
pytestmark = [
    pytest.mark.skipif(not shutil.which("ccache"), reason="needs ccache"),
    pytest.mark.skipif(not (ROOT / ".git").exists(), reason="needs a git checkout"),
]


def run(*command, cwd, **variables):
    environment = {key: value for key, value in os.environ.items() if key not in ("PYTHONPATH", "HALOCONV_LIBRARY")}
    done = subprocess.run(list(map(str, command)), cwd=cwd, env=environment | variables, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def work(tmp_path_factory):
    """Holds `source`, a repository of the checkout's files as they are now."""
    work = tmp_path_factory.mktemp("packaging")
    for name in run("git", "ls-files", "-z", "--cached", "--others", "--exclude-standard", cwd=ROOT).split("\0"):
        if (ROOT / name).is_file():
            (work / "source" / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, work / "source" / name)
    identity = ("-c", "user.name=test", "-c", "user.email=test@example.invalid", "-c", "commit.gpgsign=false")
    for arguments in (("init",), ("add", "."), (*identity, "commit", "-m", "Copy the checkout")):
        run("git", *arguments, cwd=work / "source")
    return work


def build_with(*command, work):
    # Every copy of the sources lies under `work` and builds inside itself, so that ccache sees the same paths.
    cache = {"CMAKE_CXX_COMPILER_LAUNCHER": "ccache", "CCACHE_BASEDIR": str(work), "CCACHE_NOHASHDIR": "1"}
    # Unoptimised, which compiles sooner: the other tests run the optimised code.
    build = {"TMPDIR": str(work), "SKBUILD_BUILD_DIR": "build", "SKBUILD_CMAKE_BUILD_TYPE": "None"}
    jobs = os.environ.get("CMAKE_BUILD_PARALLEL_LEVEL", str(len(os.sched_getaffinity(0))))
    run(sys.executable, "-m", *command, cwd=work, **cache, **build, CMAKE_BUILD_PARALLEL_LEVEL=jobs)


def requirement(kind, work):
    if kind == "git":
        return f"git+{(work / 'source').as_uri()}"
    build_with("build", "--no-isolation", f"--{kind}", "--outdir", work / kind, work / "source", work=work)
    (built,) = (work / kind).iterdir()
    assert built.name.startswith(f"haloconv-{haloconv.__version__}")
    assert kind == "sdist" or "-py3-none-linux" in built.name
    return built


def environment_with_numpy(folder):
    run(sys.executable, "-m", "venv", "--without-pip", folder, cwd=folder.parent)
    (packages,) = folder.glob("lib/python3*/site-packages")
    for part in Path(np.__file__).parents[1].glob("numpy*"):
        (packages / part.name).symlink_to(part)
    return packages


@pytest.mark.parametrize("kind", ["wheel", "sdist", "git"])
def test_installs_and_convolves(kind, work, tmp_path):
    prefix = tmp_path / "an environment"
    package = environment_with_numpy(prefix) / "haloconv"
    offline = ("--no-build-isolation", "--no-index", "--no-deps", "--no-cache-dir")
    build_with("pip", "install", *offline, "--ignore-installed", "--prefix", prefix, requirement(kind, work), work=work)

    code = "import haloconv; print(haloconv.conv([[[1, 2, 3]]], [[[1, 10]]]), haloconv._abi.library_path())"
    assert run(prefix / "bin/python", "-c", code, cwd=tmp_path) == f"[[[21. 32.]]] {package}/libhaloconv.so\n"
    assert (package / "py.typed").is_file()
    assert (package / "torch/__init__.py").is_file()

    np.save(tmp_path / "x.npy", [[[1.0, 2, 3]]])
    np.save(tmp_path / "w.npy", [[[1.0, 10]]])
    run(prefix / "bin/haloconv", "conv", "--input", "x.npy", "--weight", "w.npy", "--output", "y.npy", cwd=tmp_path)
    assert np.load(tmp_path / "y.npy").tolist() == [[[21, 32]]]

    for binary in (package / "libhaloconv.so", prefix / "bin/haloconv"):
        needed = run("readelf", "--dynamic", binary, cwd=tmp_path)
        assert not [name for name in ("fmt", "torch", "cuda", str(work)) if name in needed]
