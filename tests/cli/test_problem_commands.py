import csv
import json
import math
import os
import shlex
import signal
import subprocess
from html.parser import HTMLParser
from pathlib import Path

import pytest

BENCH = Path(__file__).resolve().parents[2] / "bench"
LAYER = "n=2 c=8 k=16 input=5x6x7 filter=3 pad=1"
FUSED = (
    "n=2 c=64 k=16 input=3x4x5 filter=3 pad=1 dtype=f16 layout=last scaling=sample input_activation=silu "
    "upsample=1x2x2 join_channels=32 pad_mode=replicate residual=1 activation=relu moments=1"
)
TOO_LARGE = "name=vast n=1000000 c=64 k=64 input=256x256x256 filter=3 passes=f"
NO_GPU = {"CUDA_VISIBLE_DEVICES": ""}


@pytest.mark.parametrize("command", ["conv", "check", "bench", "explain", "precompile"])
def test_help_has_examples_that_use_real_flags(haloconv, command):
    assert command in haloconv("--help").stdout
    options, examples = haloconv(command, "--help").stdout.split("Examples:")
    assert f"haloconv {command} " in examples
    assert all(word in options for word in examples.split() if word.startswith("--"))


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ([], "Usage"),
        (["convolve"], "convolve"),
        (["check"], "PROBLEMS"),
        (["check", LAYER + " colour=red"], "unknown key 'colour'"),
        (["check", LAYER, "--device", "gpu0"], "--device is 'gpu0'"),
        (["check", LAYER, "--dtype", "f8"], "haloconv: dtype is 'f8'"),
        (["check", LAYER, "--dtype", ""], "--dtype"),
        (["check", LAYER, "--samples", 0], "--samples"),
        (["check", LAYER, "--config", "nothing"], "config is 'nothing'"),
        (["check", LAYER, "--threads", -2], "threads is -2"),
        (["bench", LAYER, "--workspace-limit", -1], "must not be negative"),
        (["bench", LAYER, "--workspace-limit", "much"], "--workspace-limit"),
        (["bench", LAYER, "--html", "absent/page.html"], "cannot be written"),
        (["bench", "absent.csv"], "absent.csv: cannot be read"),
        (["explain", LAYER, "--arch", "sm_91"], "arch is 'sm_91'"),
        (["precompile", LAYER], "--arch is missing"),
    ],
)
def test_bad_input_exits_with_2(haloconv, arguments, cause):
    assert cause in haloconv.refusal(*arguments, env=NO_GPU)


def test_a_missing_gpu_exits_with_3(haloconv):
    assert haloconv("check", LAYER, "--device", "cuda", status=3, env=NO_GPU).stderr.startswith("haloconv: ")


def test_a_bad_line_stops_everything_before_any_work(haloconv, tmp_path):
    (tmp_path / "layers.txt").write_text(f"{LAYER}\n{LAYER} stride=0\n")
    result = haloconv("check", "layers.txt", status=2)
    assert result.stdout == ""
    assert result.stderr.startswith("haloconv: layers.txt:2: stride is 0")


@pytest.mark.parametrize("flags", [[], ["--exact"]])
def test_check_runs_every_pass_with_overrides(haloconv, device, flags):
    overrides = ["--dtype", "bf16", "--layout", "last", "--passes", "fdwb", "--device", device]
    rows = haloconv.json("check", "-", *overrides, *flags, input=LAYER + " bias=1 dtype=f64")
    assert [row["pass"] for row in rows] == list("fdwb")
    assert [row["compared"] for row in rows] == [6720, 3360, 3456, 16]
    for row in rows:
        assert row["passed"]
        assert "dtype=bf16 layout=last" in row["problem"]
        assert row["relative_error"] == 0 if flags else 0 < row["relative_error"] < 2**-8


def test_each_family_covers_all_that_explain_offers(haloconv, device):
    problem = [LAYER + " passes=f", "--device", device]
    offered = [each["family"] for each in haloconv.json("explain", *problem)[0]["families"] if each["candidates"]]
    assert [row["family"] for row in haloconv.json("check", *problem, "--each-family")] == offered


def test_a_problem_that_cannot_run_is_reported_and_the_rest_go_on(haloconv, device):
    result = haloconv("check", TOO_LARGE, LAYER, "--device", device, status=2)
    assert "vast, pass f: the problem needs 7.5 PiB of memory, but" in result.stderr
    assert result.stdout.endswith("3 passed, 0 failed, 1 not run.\n")
    rows = haloconv.json("bench", TOO_LARGE, LAYER, "--device", device, status=2)
    assert ["error" in row for row in rows] == [True, False, False, False]


@pytest.mark.parametrize("flags", [[], ["--exact"], ["--math", "fast"]])
def test_check_covers_every_output_of_a_fused_layer(haloconv, device, flags):
    rows = haloconv.json("check", FUSED, "--device", device, "--samples", 200, *flags)
    assert [(row["passed"], row["elements"]) for row in rows] == [(True, 7680), (True, 3840 + 15360), (True, 27648)]


def test_bench_counts_the_work_of_the_upsampled_layer(haloconv, device):
    for row in haloconv.json("bench", FUSED, "--device", device):
        assert row["tflops"] == pytest.approx(2 * 2 * 64 * 16 * 240 * 27 / row["us"] / 1e6)
        assert row["cudnn_us"] is None


def test_bench_can_leave_out_cudnn(haloconv, device):
    rows = haloconv.json("bench", LAYER, "--device", device, "--no-cudnn")
    assert [(row["us"] > 0, row["cudnn_us"]) for row in rows] == [(True, None)] * 3


def test_explain_says_what_is_not_fused(haloconv):
    rows = haloconv.json("explain", FUSED, "--arch", "sm_70")
    assert [row["unfused"] for row in rows] == [["input", "residual", "activation", "moments"], ["gradient"], ["input"]]
    fused = haloconv("explain", FUSED, "--passes", "f", "--arch", "sm_90", "--config", "halo:unfused=0")
    assert "in passes of their own: nothing" in fused.stdout
    assert "workspace_limit is too small" in haloconv.refusal("explain", FUSED, "--workspace-limit", 0)


@pytest.mark.parametrize("layer", [LAYER, FUSED])
def test_a_logged_call_replays(haloconv, layer):
    logged = haloconv("check", layer + " passes=d", env={"HALOCONV_LOG": "1"}).stderr.splitlines()[0]
    assert "1 passed" in haloconv(*shlex.split(logged, comments=True)[1:]).stdout


@pytest.mark.parametrize("table", ["layers.csv", "large.csv"])
def test_explain_needs_no_gpu(haloconv, table):
    with open(BENCH / table) as file:
        expected = [(row["name"], each) for row in csv.DictReader(file) for each in row["passes"]]
    rows = haloconv.json("explain", BENCH / table, "--arch", "sm_90", "--workspace-limit", "1MiB", env=NO_GPU)
    assert [(row["name"], row["pass"]) for row in rows] == expected
    for row in rows:
        assert isinstance(row["tensor_cores"], bool)
        assert 0 <= row["workspace_bytes"] <= 2**20
        assert [each["family"] for each in row["families"] if not each["reason"]] == [row["family"]]


def test_explain_gives_a_reason_for_each_other_family(haloconv):
    text = haloconv("explain", *LAYER.split(), "passes=f", "--arch", "sm_80", "--config", "general").stdout
    assert "kernel: general" in text
    assert "not bias: it serves only the bias gradient" in text


def test_bench_figures_agree_with_each_other(haloconv, device):
    forward, empty = haloconv.json("bench", LAYER, "n=0 c=1 k=1 input=4 filter=1", "--passes", "f", "--device", device)
    assert forward["tflops"] == pytest.approx(2 * 2 * 8 * 16 * 210 * 27 / forward["us"] / 1e6)
    assert forward["over_floor"] == pytest.approx(forward["us"] / forward["floor_us"])
    assert (empty["us"], empty["over_floor"]) == (0, None)


def test_bench_gives_geometric_means_by_class(haloconv, tmp_path):
    layers = [LAYER + " class=a", LAYER + " class=b passes=f"]
    text = haloconv("bench", *layers, "--device", "cpu", "--csv", "out.csv").stdout
    with open(tmp_path / "out.csv") as file:
        shares = [100 / float(row["over_floor"]) for row in csv.DictReader(file)]
    means = [line.split() for line in text.splitlines()[-3:]]
    assert [(count, name) for count, _, name in means] == [("3", "a"), ("1", "b"), ("4", "all")]
    for (_, share, _), part in zip(means, [shares[:3], shares[3:], shares], strict=True):
        assert float(share.rstrip("%")) == pytest.approx(math.prod(part) ** (1 / len(part)), abs=0.06)


class Page(HTMLParser):
    def __init__(self, source):
        super().__init__()
        self.tags, self.attributes, self.texts = [], set(), []
        self.feed(source)

    def handle_starttag(self, tag, attrs):
        self.tags.append(tag)
        self.attributes.update(name for name, _ in attrs)

    def handle_data(self, data):
        self.texts.append(data)


def test_names_stay_text(haloconv, tmp_path):
    names = ["=1+1", "+a", "-a", "@a", "a;=1", '<script>alert("&")</script>', "a,\x1b]0;b", "größe"]
    with open(tmp_path / "in.csv", "w", newline="", encoding="utf-8") as file:
        rows = [[name, name, 1, 1, 4, 1, "f"] for name in names]
        csv.writer(file).writerows([["name", "class", "c", "k", "input", "filter", "passes"], *rows])
    assert "\x1b" not in haloconv("bench", "in.csv", "--csv", "out.csv", "--html", "out.html").stdout
    assert [row["name"] for row in haloconv.json("explain", "in.csv")] == names

    with open(tmp_path / "out.csv", encoding="utf-8") as file:
        assert [row["name"] for row in csv.DictReader(file)] == ["'=1+1", "'+a", "'-a", "'@a", "a;'=1", *names[5:]]
    page = Page((tmp_path / "out.html").read_text(encoding="utf-8"))
    assert page.tags.count("circle") == len(names)
    assert "script" not in page.tags
    assert not page.attributes & {"src", "href"}
    assert page.texts.count(names[5]) == 2


@pytest.mark.linux
def test_redirected_output_is_appended_to_and_not_replaced(haloconv, tmp_path):
    with open(tmp_path / "log", "w") as log:
        haloconv("bench", LAYER, "--csv", "/dev/stdout", capture_output=False, stdout=log)
    text = (tmp_path / "log").read_text()
    assert text.startswith("Timing on")
    assert "name,class,pass" in text


def test_precompile_fills_a_cache_that_needs_no_nvrtc(haloconv, tmp_path):
    arguments = ["precompile", "--arch", "sm_80,sm_90", LAYER + " passes=f", "--config", "general", "--json"]
    cache = {"HALOCONV_CACHE_DIR": str(tmp_path / "cache")}
    first = haloconv(*arguments, env=cache, status=None)
    if first.returncode == 3:
        pytest.skip(first.stderr)
    assert first.returncode == 0
    rows = json.loads(first.stdout)
    assert [row["arch"] for row in rows] == ["sm_80", "sm_90"]
    assert all(row["compiled"] == row["kernels"] > 0 for row in rows)

    again = haloconv(*arguments, env={**cache, "HALOCONV_NVRTC": str(tmp_path / "absent.so")})
    assert [row["compiled"] for row in json.loads(again.stdout)] == [0, 0]
    assert again.stderr == ""

    (tmp_path / "cache" / "kernels-v1" / ".probe").mkdir()  # Not even root can write the cache's probe now.
    assert [row["compiled"] for row in json.loads(haloconv(*arguments, env=cache).stdout)] == [0, 0]


def test_precompile_needs_a_writable_cache(haloconv, tmp_path):
    (tmp_path / "file").touch()
    cache = {"HALOCONV_CACHE_DIR": str(tmp_path / "file" / "cache")}
    assert "cannot be written" in haloconv("precompile", LAYER, "--arch", "sm_90", env=cache, status=3).stderr


@pytest.mark.parametrize("flag", ["--csv", "--html"])
@pytest.mark.linux
def test_bench_overwrites_nothing_that_it_reads(haloconv, tmp_path, flag):
    layers, text = tmp_path / "layers", "mb1ic2ih4oc2kh1\n"
    layers.write_text(text)
    (tmp_path / "batch").write_text("--batch=layers\n")
    (tmp_path / "link").symlink_to("layers")
    for source, output in ("layers", layers), ("link", "layers"), ("batch", "link"), ("-", "layers"):
        with open(layers) as stdin:
            assert "it is also an input" in haloconv.refusal("bench", source, flag, output, stdin=stdin)
        assert layers.read_text() == text


def test_bench_outputs_do_not_collide(haloconv):
    bench = ["bench", LAYER + " passes=f", "--device", "cpu"]
    assert "a file of its own" in haloconv.refusal(*bench, "--csv", "out", "--html", "./out")
    assert [row["pass"] for row in csv.DictReader(haloconv(*bench, "--csv", "-").stdout.splitlines())] == ["f"]


@pytest.mark.linux
def test_ctrl_c_ends_a_long_run_at_once(haloconv):
    command = [haloconv.path, "bench", "c=64 k=64 input=400000 filter=4001 passes=f", "--device", "cpu"]
    command = ["env", "--default-signal=INT", *command]  # A shell's background jobs inherit an ignored one.
    with subprocess.Popen(command, env={**os.environ, "HALOCONV_LOG": "1"}, stderr=subprocess.PIPE) as process:
        process.stderr.readline()  # The call is logged as it starts.
        process.send_signal(signal.SIGINT)
        assert process.wait(10) == -signal.SIGINT


@pytest.mark.linux
def test_sweep_overwrites_nothing_that_it_reads(haloconv, tmp_path):
    results = (Path(__file__).parents[1] / "sweep/stored/results.jsonl").read_text()
    (tmp_path / "results.jsonl").write_text(results)
    (tmp_path / "link").symlink_to("results.jsonl")
    assert "it is also an input" in haloconv.refusal("sweep", "merge", "results.jsonl", "--output", "link")
    assert (tmp_path / "results.jsonl").read_text() == results
    printed = haloconv("sweep", "merge", "results.jsonl", "--output", "-").stdout
    haloconv("sweep", "merge", "results.jsonl", "--output", "merged.jsonl")
    assert printed == (tmp_path / "merged.jsonl").read_text()


def test_explain_says_when_fast_math_is_far_faster(haloconv):
    long = "n=8 c=1 k=1 input=262144 filter=16384 passes=f"
    assert "advice: fast math would be about" in haloconv("explain", long, "--arch", "sm_86").stdout
    assert haloconv.json("explain", long, "--math", "fast")[0]["advice"] == ""


def test_precompile_names_what_is_wrong_with_a_log(haloconv, tmp_path):
    assert "PROBLEMS is missing" in haloconv.refusal("precompile", "--arch", "sm_90")
    for text, cause in (
        ("epoch 1\n", "log: it has no call"),
        ("epoch 1\n# norm kind=batch dtype=f16 rank=9 on cpu\n", "log:2: "),
        ("# norm kind=batch dtype=f16 colour=1 on cpu\n", "'colour' is unknown"),
        ("# copy x_type=f16 y_type=f16 gradient=2 on cpu\n", "gradient is 2"),
    ):
        (tmp_path / "log").write_text(text)
        assert cause in haloconv.refusal("precompile", "--log", "log", "--arch", "sm_90")
