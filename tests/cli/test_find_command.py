import contextlib
import os

import pytest

LAYER = "n=2 c=16 k=16 input=12x12 filter=3 pad=1 dtype=f16 layout=last passes=f"


@pytest.fixture(autouse=True)
def own_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("HALOCONV_CACHE_DIR", str(tmp_path / "cache"))


def test_ranks_remembers_and_is_followed(haloconv, device):
    arguments = [LAYER, "--device", device]
    (usual,) = haloconv.json("explain", *arguments)
    (found,) = haloconv.json("find", *arguments, "--top", 3)
    ranking = found["ranking"]
    assert len(ranking) == 3
    assert [row["us"] for row in ranking] == sorted(row["us"] for row in ranking)
    assert [row["config"] for row in ranking if row["expected_rank"] == 1] == [usual["config"]]

    (followed,) = haloconv.json("explain", *arguments)
    assert (followed["config"], followed["measured"], usual["measured"]) == (ranking[0]["config"], True, False)
    assert haloconv.json("check", *arguments)[0]["config"] == ranking[0]["config"]
    assert haloconv("find", *arguments, "--top", 3).stdout.count("(stored)") == 3
    assert "(stored)" not in haloconv("find", *arguments, "--top", 3, "--again").stdout


def test_fused_layers_are_remembered_apart_from_plain_ones(haloconv, device):
    fused = [LAYER + " join_channels=8 pad_mode=reflect residual=1 moments=1", "--passes", "fdw", "--device", device]
    best = [found["ranking"][0]["config"] for found in haloconv.json("find", *fused, "--top", 2)]
    assert [(row["config"], row["measured"]) for row in haloconv.json("explain", *fused)] == [(b, True) for b in best]
    assert not haloconv.json("explain", LAYER, "--device", device)[0]["measured"]


def test_says_why_the_rest_have_no_time(haloconv):
    assert "not tiled: it needs" in haloconv("find", LAYER, "--device", "cpu", "--workspace-limit", 0).stdout
    assert "of tiled: the time budget was spent" in haloconv("find", LAYER, "--device=cpu", "--seconds=1e-9").stdout


@pytest.mark.linux
def test_a_damaged_store_is_a_warning(haloconv, tmp_path):
    haloconv("find", LAYER, "--device", "cpu", "--top", 2)
    (entry,) = (tmp_path / "cache" / "tuning-v1").iterdir()
    entry.write_text(entry.read_text().replace("tiled", "tyled"))
    assert f"skipping {entry}: it is damaged" in haloconv("check", LAYER, "--device", "cpu").stderr


def test_progress_is_shown_on_a_terminal_alone(haloconv):
    arguments = ["find", LAYER, "--device", "cpu", "--top", 2]
    terminal, screen = pytest.importorskip("pty", exc_type=ImportError).openpty()
    haloconv(*arguments, capture_output=False, stderr=screen)
    os.close(screen)
    shown = b""
    with contextlib.suppress(OSError):  # How a terminal says that it has ended.
        while more := os.read(terminal, 1 << 16):
            shown += more
    os.close(terminal)
    assert b"pass 1 of 1, candidate 2 of 2" in shown
    assert shown.endswith(b"\r\x1b[K")
    assert haloconv(*arguments).stderr == ""


@pytest.mark.parametrize(("flag", "words"), [("--top=0", "--top"), ("--seconds=-1", "-1"), ("--seconds=nan", "nan")])
def test_refuses_bad_flags(haloconv, flag, words):
    assert words in haloconv.refusal("find", LAYER, flag)
