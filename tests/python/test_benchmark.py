"""The benchmark harness: its cases at small sizes, its checks, its processes and its reports."""

import json
import math
import multiprocessing
import subprocess
import sys
from dataclasses import replace
from functools import partial
from pathlib import Path

import jax
import pytest
import torch

import dotrt

ROOT = Path(__file__).parents[2]
sys.path.insert(0, str(ROOT))

from bench import c_interfaces, families, report, timing, workers  # noqa: E402
from bench.case import Case, Method  # noqa: E402
from bench.measure import Measurement, relative_error  # noqa: E402
from bench.product_draws import ELEMENTS, Product, draw_products  # noqa: E402
from bench.suites import (  # noqa: E402
    SUITES,
    attention,
    corners,
    indexing,
    models,
    production,
    products,
    quantised,
    sweep,
    transformers_models,
    workloads,
)

SIZES = models.Sizes(2, 2, 128, gpt2_words=99, gpt2_context=48, bert_words=77, batch=2, tokens=32)
LLAMA = production.LlamaSizes(layers=1, width=128, heads=2, kv_heads=1, hidden=64, words=50)
TINY = transformers_models.sizes(64, 96, 4, 2, 16) | {"num_hidden_layers": 1, "vocab_size": 50}
TINY_MIXTURE = TINY | {"num_experts": 2, "num_experts_per_tok": 2, "moe_intermediate_size": 32}


@pytest.fixture(autouse=True)
def _isolated():
    """A case may change the frameworks' settings, since the harness gives it its own process."""
    x64, precision = jax.config.jax_enable_x64, torch.backends.cuda.matmul.fp32_precision
    torch.compiler.reset()
    yield
    jax.config.update("jax_enable_x64", x64)
    torch.backends.cuda.matmul.allow_tf32 = False
    torch.backends.cuda.matmul.fp32_precision = precision


def measure(build, device, peers):
    def quick_case():
        case = build()
        return replace(case, method=replace(case.method, burst_seconds=1e-6, rest_seconds=0))

    return Measurement(quick_case, device, peers).time()


def small_workload(name, *shapes):
    workload = next(w for w in workloads.WORKLOADS if w.name == name)
    inputs = [(workload.inputs[0][0], shape) for shape in shapes]
    return partial(workloads.make_case, replace(workload, inputs=inputs), [])


def sweep_program(family, index):
    """The first of the family's seeds whose program is small."""
    programs = (families.draw_program(family, seed, index) for seed in range(1000))
    small = next(p for p in programs if sum(math.prod(i.dims) for i in p.inputs) < 300_000)
    return partial(sweep.make_case, small)


XLA = ["eager", "xla", "xla-concurrent"]
SMALL_CASES = {
    "mlp": (small_workload("mlp_prefill", (8, 32), (48, 32), (48, 32), (32, 48)), XLA),
    "spectral": (small_workload("spectral_8", (5, 8, 8, 8), (8, 8)), XLA),
    "int8": (small_workload("int8_ffn", (32, 64), (48, 64)), XLA),
    "fp8": (small_workload("fp8_ffn", (32, 64), (48, 64)), ["xla"]),
    **{name: (partial(models.make_case, m, SIZES), ["xla"]) for name, m in models.MODELS.items()},
    "plain": (partial(production.plain, "mk,kn->mn", torch.complex64, m=3, n=5, k=7), ["eager"]),
    "llama": (partial(production.llama, LLAMA, 2, 1, 16), ["eager"]),
    "gpt2": (partial(production.gpt2_training, 2, 16, 1, 64, 50), ["eager"]),
    "transformers_decode": (
        partial(transformers_models.language_model, "qwen3_moe", TINY_MIXTURE, 2, 1, 16),
        ["eager"],
    ),
    "transformers_prefill": (
        partial(transformers_models.language_model, "llama", TINY, 1, 16, 16),
        ["eager"],
    ),
    "int4": (partial(quantised.int4_stack, 2, 128, 256, 1), ["cublas-bf16"]),
    "fp8_blocks": (partial(quantised.fp8_blocks, 4, 256, 384), []),
    "experts": (partial(quantised.experts, 21, 4, 32, 16, skew=1), ["eager"]),
    "transpose": (partial(corners.transpose, "s8", (5, 7), (1, 0)), ["eager"]),
    "softmax": (partial(corners.softmax, 5, 7), ["eager"]),
    "minor_batch": (partial(corners.minor_batch, 4, 5, 2), ["eager"]),
    "cache_update": (partial(indexing.cache_update, (2, 3, 16, 4), 2), ["eager"]),
    "embedding_gradient": (partial(indexing.embedding_gradient, "bf16", 9, 4, 20, 1), ["eager"]),
    "top_k": (partial(indexing.top_k, 3, 20, 4), ["eager"]),
    "cumulative_sum": (partial(indexing.cumulative_sum, (5, 7), 0), ["eager"]),
    "stable_sort": (partial(indexing.stable_sort, 3, 20), ["eager"]),
    "ragged": (partial(corners.ragged, 3, 20, 8), []),
    "sweep_chain": (sweep_program("chains", 1), ["libraries"]),
    "sweep_ragged": (sweep_program("grouped", 1), ["libraries"]),
}


@pytest.mark.parametrize("name", SMALL_CASES)
def test_every_runner_of_a_small_case_agrees_and_is_timed(name, device):
    build, peers = SMALL_CASES[name]
    row = measure(build, device, peers)

    assert row["failed"] == {}
    assert row["us"].keys() >= {"dotrt", *peers}


def test_a_peer_whose_attention_is_not_fused_gets_no_time(device):
    build, peers = SMALL_CASES["transformers_prefill"]
    with (
        torch.nn.attention.sdpa_kernel(torch.nn.attention.SDPBackend.MATH),
        pytest.raises(ValueError, match=r"0 of \d attentions ran in a fused kernel"),
    ):
        measure(build, device, peers)


def test_packed_int4_weights_are_read_in_order():
    text = "ENTRY main {\n w = s4[1,3] parameter(0)\n ROOT y = s8[1,3] convert(w)\n}"
    packed = torch.tensor([0xF1, 0x07], dtype=torch.uint8)

    assert dotrt.compile(sweep.with_packed_int4(text))(packed).tolist() == [[1, -1, 7]]


def test_a_wrong_or_failing_runner_gets_no_time_and_spares_the_others():
    def build():
        values = {"first": 1.0, "wrong": 1.5, "nan": math.nan, "dotrt": 1.05}
        runners = {name: lambda x=x: partial(torch.full, [4], x) for name, x in values.items()}
        return Case({**runners, "raises": lambda: 1 / 0}, tolerance=0.1)

    row = measure(build, "cpu", ["all"])

    assert list(row["us"]) == ["first", "dotrt"]
    assert list(row["failed"]) == ["wrong", "nan", "raises"]
    assert row["error"]["dotrt"] == pytest.approx(0.05)


def test_the_error_is_that_of_the_worst_result_unless_the_results_are_joined():
    expected = [torch.tensor([3.0]), torch.tensor([4.0])]
    actual = [torch.tensor([4.0]), torch.tensor([4.0])]

    assert relative_error(actual, expected, joined=False) == pytest.approx(1 / 3)
    assert relative_error(actual, expected, joined=True) == pytest.approx(1 / 5)


@pytest.mark.parametrize(
    ("peers", "tune", "expected"),
    [
        (["none"], False, ["dotrt"]),
        (["best"], True, ["xla", "dotrt", "dotrt-tuned"]),
        (["eager"], False, ["eager", "dotrt"]),
        (["all"], False, ["eager", "xla", "dotrt"]),
    ],
)
def test_the_choice_of_runners(peers, tune, expected):
    case = Case(dict.fromkeys(["eager", "xla", "dotrt", "dotrt-tuned"]), 0, best=["xla"])

    assert case.select(peers, tune) == expected


def test_runners_take_turns_and_the_median_burst_counts(monkeypatch):
    order, seconds = [], iter([1, 1, 1, 1, 7, 70, 1, 10, 6, 60, 2, 20, 5, 50, 3, 30, 4, 40])

    def burst_seconds(launcher, _count):
        order.append(launcher.launch)
        return next(seconds)

    monkeypatch.setattr(timing.Launcher, "burst_seconds", burst_seconds)
    launchers = {name: timing.Launcher(name, None) for name in "ab"}
    times = timing.time_in_turns(launchers, Method(rest_seconds=0))

    assert order[4:] == 7 * ["a", "b"]
    assert times == {"a": 4e6, "b": 40e6}


def test_a_slow_runner_gets_fewer_bursts_and_a_time_is_that_of_one_call(monkeypatch):
    order = []

    def burst_seconds(launcher, _count):
        order.append(launcher.launch)
        return launcher.launch

    monkeypatch.setattr(timing.Launcher, "burst_seconds", burst_seconds)
    launchers = {"a": timing.Launcher(1, None, calls=4), "b": timing.Launcher(6, None)}
    times = timing.time_in_turns(launchers, Method(rounds=4, rest_seconds=0, enough_seconds=10))

    assert order[4:] == [1, 6, 1, 6, 1, 1]
    assert times == {"a": 0.25e6, "b": 6e6}


def test_the_drawn_products_depend_on_the_seed_and_cover_every_kind():
    drawn = list(draw_products(5).values())
    gemms = [p for p in drawn if p.kind == "gemm"]
    extents = [x for p in gemms for x in p.extents.values()]

    assert drawn == list(draw_products(5).values()) != list(draw_products(6).values())
    assert len(drawn) == 500
    assert {p.kind for p in drawn} == {"gemm", "batched", "outer", "scaling", "contraction"}
    assert {p.order for p in gemms} == {"NN", "NT", "TN", "TT"}
    assert {p.type for p in gemms} == ELEMENTS.keys()
    assert max(len(p.extents) for p in drawn) == 20
    assert max(p.bytes for p in drawn) <= 4e9
    assert min(extents) == 1
    assert 12000 < max(extents) <= 16384
    assert 0.4 < sum(x % 2 for x in extents) / len(extents) < 0.6


@pytest.mark.parametrize(
    "product",
    [
        Product("gemm", "bf16", "km,kn->mn", {"m": 3, "n": 5, "k": 7}),
        Product("gemm", "s8", "mk,nk->mn", {"m": 17, "n": 8, "k": 16}),
        Product("batched", "c64", "bmk,bnk->bmn", {"b": 2, "m": 3, "n": 5, "k": 7}),
        Product("outer", "f64", "m,n->mn", {"m": 3, "n": 5}),
        Product("scaling", "f16", "mn,->mn", {"m": 3, "n": 7}),
        Product("contraction", "f32", "kaeb,cek->cbea", {"a": 2, "b": 3, "c": 4, "e": 5, "k": 6}),
    ],
    ids=str,
)
def test_every_interface_computes_a_product_on_copies_of_its_operands(product, device):
    row = measure(partial(products.make_case, product, 3, False), device, ["eager"])

    runners = ["eager", "dotrt"]
    if c_interfaces.library():
        is_gemm = product.kind not in ("scaling", "contraction")
        runners += ["dotrt-contraction", *is_gemm * ["dotrt-gemm"]]

    assert row["failed"] == {}
    assert list(row["us"]) == runners
    assert " by " in row["plan"]


def test_copies_of_an_operand_are_equal_aligned_and_apart():
    array = torch.arange(15, dtype=torch.float16).reshape(3, 5)
    copies = products.copies_of(array, 3)

    assert all(copy.equal(array) and copy.is_contiguous() for copy in copies)
    assert [copy.data_ptr() - copies[0].data_ptr() for copy in copies] == [0, 512, 1024]


def test_a_shared_worker_that_dies_loses_one_case(device):
    small = [name for name, p in draw_products(1).items() if p.type == "f32" and p.bytes < 1e4]
    names = [f"{name}_l2" for name in small[:4]]
    rows = workers.run_suite(workers.Settings("products", device, ["all"], False, 1, 1, 100), names)

    first = next(rows)
    (process,) = multiprocessing.active_children()
    process.kill()
    outcomes = {row["case"]: bool(row["failed"]) for row in (first, *rows)}

    assert outcomes == dict(zip(names, [False, True, False, False], strict=True))
    assert multiprocessing.active_children() == []


def test_the_report_of_products_gives_the_means_and_the_slow_losses_worst_first():
    def row(name, element, eager, ours):
        details = {"kind": "gemm", "type": element, "multiplications": 1, "has_library": False}
        details |= {"in_l2": name.endswith("l2"), "description": "m=1", "plan": "gemm by cublaslt"}
        us = {"eager": eager, "dotrt": ours}
        return {"suite": "products", "case": name, "us": us, "failed": {}} | details

    rows = [row("a_l2", "f16", 8, 16), row("a_memory", "f16", 8, 32), row("b_l2", "bf16", 8, 1)]
    text = report.suite_report([*rows, row("c_l2", "f32", 1, 4)])

    assert "| gemm, 16 bits | 3 | 1.00 | 2.00 | 0.25 |" in text
    assert "1 of 3 products take over 5 us" in text
    assert "| a_memory | 0.25 | 8.0 | 32.0 | `m=1` | gemm by cublaslt |\n| a_l2 | 0.50 |" in text
    assert "C interfaces were left out" in text


def test_the_drawn_attention_depends_on_the_seed_and_covers_every_mask():
    drawn = list(attention.draw_problems(5).values())
    lengths = [p.keys for seed in range(10) for p in attention.draw_problems(seed).values()]

    assert drawn == list(attention.draw_problems(5).values())
    assert drawn != list(attention.draw_problems(6).values())
    assert len(drawn) == 40
    assert sum(p.queries <= 16 for p in drawn) == 10
    assert {p.mask for p in drawn} == set(attention.MASKS)
    assert {p.size for p in drawn} == {32, 64, 80, 96, 128, 256}
    assert 0.4 < sum(x % 2 for x in lengths) / len(lengths) < 0.6


@pytest.mark.parametrize(
    "problem",
    [
        attention.Attention(2, 4, 2, 19, 19, 32, "causal"),
        attention.Attention(2, 4, 2, 5, 19, 32, "window", 7),
        attention.Attention(2, 4, 2, 3, 19, 32, "lengths", lengths=(19, 6)),
    ],
    ids=str,
)
def test_attention_is_measured_against_f64_beside_the_peers_that_can_run(problem, device):
    row = measure(partial(attention.drawn_case, problem), device, ["cudnn", "flash"])

    assert row["failed"] == {}
    assert {*row["us"], *row.get("left_out", {})} == {"cudnn", "flash", "dotrt"}
    assert row["f64_error"].keys() == row["us"].keys()
    assert 0 < row["f64_error"]["dotrt"] < 2**-7


def test_the_quantised_draws_depend_on_the_seed_and_suit_their_peers():
    int4, fp8, experts = (
        [quantised.draw_sizes(family, 5, index) for index in range(200)]
        for family in quantised.FAMILIES
    )

    assert int4[0] == quantised.draw_sizes("int4", 5, 0) != quantised.draw_sizes("int4", 6, 0)
    assert {x["group"] for x in int4} == {32, 64, 128, 256}
    assert all(x["width"] % x["group"] == x["hidden"] % x["group"] == 0 for x in int4)
    assert all(x["m"] % 4 == x["n"] % 128 == x["k"] % 128 == 0 for x in fp8)
    assert 150 < sum(x["rows"] % 2 for x in int4 + experts) < 250


def test_a_quantised_draw_leaves_out_a_peer_that_cannot_run():
    sizes = {"rows": 3, "width": 128, "hidden": 256, "pairs": 1, "group": 32}
    row = measure(partial(quantised.drawn_case, "int4", sizes), "cpu", ["cublas-bf16", "tinygemm"])

    assert row["failed"] == {}
    assert (row["us"].keys(), row["left_out"].keys()) == ({"cublas-bf16", "dotrt"}, {"tinygemm"})


def test_the_report_of_attention_compares_errors_with_the_fastest_peer():
    def row(name, ours, error):
        us = {"cudnn": 4, "flash": 8, "dotrt": ours}
        details = {"f64_error": {"cudnn": 2, "flash": 1, "dotrt": error}, "left_out": {"flex": ""}}
        return {"suite": "attention", "case": name, "description": name, "us": us} | details

    rows = [row("a_0", 8, 2), row("b_1", 0.5, 3)]
    text = report.suite_report([row | {"failed": {}} for row in rows])

    assert "| all | 2 | 2.00 | 8.00 | 0.50 | `a_0` |" in text
    assert "at most 1.50 times the best peer's, in `b_1`" in text
    assert "flex in 2 of 2 cases" in text


def rows_with(*times):
    return [
        {"suite": "tccg", "case": f"c{i}", "us": us, "failed": {}} for i, us in enumerate(times)
    ]


def test_a_table_replaces_only_its_own_part_of_the_page():
    page = (ROOT / "docs/performance.md").read_text()
    rows = rows_with({"dotrt": 1, "xla": 8, "eager": 9}, {"dotrt": 4, "xla": 3, "eager": 2})
    written = report.with_tables(page, rows)

    assert "| c1 | 4.0 | eager | 2.0 | 0.50 |\n| geometric mean | 2.0 |  | 4.0 | 2.00 |" in written
    assert "in 1 of 2 cases" in written
    assert "tccg_01" not in written
    assert "square_8192 |" in written
    assert report.with_tables(written, rows) == written
    assert all(f"<!-- bench {suite} -->" in written for suite in SUITES)


def test_a_comparison_gives_the_mean_and_the_worst_row_and_counts_lost_rows():
    old = rows_with({"dotrt": 2}, {"dotrt": 1}, {"dotrt": 1})
    text = report.comparison(old, rows_with({"dotrt": 1}, {"dotrt": 8}, {}))

    assert "| 2.000 (of 2) |" in text
    assert "| worst: c1 |  |  | 8.000 |" in text


def command(*words):
    words = [sys.executable, "-m", "bench", *map(str, words)]
    return subprocess.run(words, cwd=ROOT, capture_output=True, text=True, check=False)


def test_the_command_saves_a_run_and_reports_it_again(tmp_path, device):
    saved = tmp_path / "run.json"
    only = ["--only", "recurrence*", "--peers", "eager"]
    run = command("workloads", *only, "--device", device, "--json", saved)

    assert run.returncode == 0, run.stdout + run.stderr
    assert list(json.loads(saved.read_text())["us"]) == ["eager", "dotrt"]
    assert command("--from-json", saved).stdout == run.stdout


def test_a_case_that_runs_out_of_time_is_reported():
    run = command("corners", "--only", "minor_batch", "--device", "cpu", "--timeout", 0.01)

    assert run.returncode == 1
    assert "`minor_batch`: the case failed: it timed out" in run.stdout


def test_the_sweeps_programs_need_no_framework():
    check = "import sys, bench.families; assert not {'torch', 'jax', 'dotrt'} & {*sys.modules}"
    subprocess.run([sys.executable, "-c", check], cwd=ROOT, check=True)
