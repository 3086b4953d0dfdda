"""Runs the program as a user would, in a scratch folder."""

import json
import os
import subprocess
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]


class Program:
    def __init__(self, path, folder):
        self.path, self.folder = path, folder

    def __call__(self, *arguments, status=0, env=None, **options):
        result = subprocess.run(
            [self.path, *map(str, arguments)],
            cwd=self.folder,
            env={**os.environ, **(env or {})},
            **{"capture_output": True, "text": True, "timeout": 300, **options},
        )
        assert status is None or result.returncode == status, f"{result.stdout}\n{result.stderr}"
        return result

    def json(self, *arguments, **options):
        return json.loads(self(*arguments, "--json", **options).stdout)

    def refusal(self, *arguments, **options):
        return self(*arguments, status=2, **options).stderr


@pytest.fixture
def haloconv(tmp_path):
    path = Path(os.environ.get("HALOCONV_PROGRAM", ROOT / "build" / "haloconv")).resolve()
    assert path.is_file(), f"{path} is missing: build it, or set HALOCONV_PROGRAM"
    return Program(path, tmp_path)


@pytest.fixture(params=["cpu", "cuda"])
def device(request, haloconv):
    probe = haloconv("explain", "c=1 k=1 input=1 filter=1", "--device", request.param, status=None)
    if probe.returncode == 3:
        pytest.skip("no usable GPU")
    return request.param
