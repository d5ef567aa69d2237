import os
import signal
import sys
import threading

import numpy as np
import polars as pl
import pytest
from helpers import LINEAR_METHODS, RATES, column, fit, heavy, policies, problem, table_of

import robreg
from robreg import progress
from robreg.design.block import Block
from robreg.design.problem import Coordinates, Problem, order_statistics
from robreg.stores import LocalStore, loading, machine
from robreg.stores.loading import Resources

METHODS = [*LINEAR_METHODS, "projection", "kernel-ridge"]


def design_of(block, pieces, budget=np.inf):
    parts = [block.take(index) for index in np.array_split(np.arange(len(block.y)), pieces)]
    return Problem(LocalStore(parts, budget), len(block.y), Coordinates.scaling(np.ones(block.x.width)))


@pytest.mark.parametrize(("pieces", "budget"), [(1, np.inf), (13, np.inf), (40, 0)])
def test_the_three_operations_do_not_depend_on_the_blocks(pieces, budget):
    x, y = problem(50_000)
    rare = np.isin(np.arange(50_000), [7, 49_999])
    block = Block.of(np.c_[np.ones(50_000), x, rare], y.round(1))
    design = design_of(block, pieces, budget)
    assert np.allclose(design.gram.matrix, block.x.dense().T @ block.x.dense() / 50_000)
    assert list(design.collect(lambda b: b.y > 15).row) == list(np.flatnonzero(block.y > 15) + 1)
    assert list(design.sample().row) == list(design_of(block, 2).sample().row)
    assert design.sample(1000).x.column(4).sum() == 2
    for rank in (1, 25_000, 49_990):
        assert order_statistics(design, lambda b: b.y, rank) == [np.sort(block.y)[rank - 1]]


@pytest.fixture(scope="module")
def parts(tmp_path_factory):
    """Sorted by a predictor, with all the gross errors in one file, and a level that only the last rows have."""
    x, y = problem(16_000, 2, noise=heavy)
    order = np.argsort(x[:, 0])
    x, y = x[order], y[order]
    y[4000:4800] += 80
    level = np.where(np.arange(16_000) >= 15_990, "late", np.where(np.arange(16_000) % 2, "a", "b"))
    table, folder = pl.DataFrame(table_of(x, y + 5 * (level == "late"), g=level)), tmp_path_factory.mktemp("parts")
    table[:4000].write_csv(folder / "1.csv")
    table[4000:9000].write_csv(folder / "2.csv")
    table[9000:].write_parquet(folder / "3.parquet", row_group_size=2000)
    return table, folder


@pytest.fixture(scope="module")
def cluster():
    from distributed import LocalCluster

    with LocalCluster(n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address="127.0.0.1:0") as cluster:
        yield cluster


@pytest.mark.xdist_group("dask")
@pytest.mark.parametrize(
    ("options", "errors"), [({}, "Newey"), ({"cluster": "firm"}, "CR2"), ({"absorb": "firm,shop"}, "Newey")]
)
def test_reading_and_dependent_errors_agree_everywhere(tmp_path, cluster, options, errors):
    rng = np.random.default_rng(0)
    firm = np.arange(900) % 9
    table = pl.DataFrame(
        {"firm": firm, "shop": firm // 3 * 2 + np.arange(900) % 2, "x": 2.0**firm * rng.normal(size=900)}
    )
    table = table.with_columns(day=pl.int_range(900).cast(pl.Date), y=pl.col("x") + np.sin(np.arange(900) / 20))
    table[:400].write_parquet(tmp_path / "1.parquet")
    written = table[400:].write_csv(separator=";", decimal_comma=True)
    (tmp_path / "2.csv").write_text(f"{written}Total;;{table[400:]['x'].sum():.0f};;\n")
    want = robreg.fit(table, formula="y ~ x", method="ols", **options)
    for place in ({"memory_limit": "200kB"}, {"scheduler": cluster.scheduler_address}):
        got = robreg.fit(tmp_path, formula="y ~ x", method="ols", **options, **place)
        assert got.to_dict()["standard_errors"] == want.to_dict()["standard_errors"]
        assert errors in got.to_dict()["standard_errors"]
        assert column(got.to_dict(), "ci_low") == pytest.approx(column(want.to_dict(), "ci_low"))
        here, there = robreg.outliers(want, table)["rows"], robreg.outliers(got, tmp_path, **place)["rows"]
        assert [row["leverage"] for row in there] == pytest.approx([row["leverage"] for row in here])


@pytest.mark.xdist_group("dask")
@pytest.mark.parametrize("method", METHODS)
def test_memory_stream_and_cluster_agree(parts, cluster, method):
    table, folder = parts
    options = {"method": method} | {"projection": {"input_law": table}, "kernel-ridge": {"bandwidth": 9}}.get(
        method, {}
    )
    want = fit(table, **options)
    for place in ({"memory_limit": "2MB"}, {"scheduler": cluster.scheduler_address}):
        got = fit(folder, **options, **place)
        assert np.abs((column(got) - column(want)) / np.nan_to_num(column(want, "std_error"), nan=1)).max() < 0.01
        assert got["bounds"]["excess_risk"] == pytest.approx(want["bounds"]["excess_risk"], rel=0.01)
        assert got["outliers"]["rows"][:50] == want["outliers"]["rows"][:50]


@pytest.mark.xdist_group("dask")
@pytest.mark.parametrize("method", ["ols", "huber", "truncated"])
def test_absorbed_effects_agree_on_a_cluster(parts, cluster, method):
    got = fit(parts[1], method=method, absorb="g", scheduler=cluster.scheduler_address)
    assert np.allclose(column(got), column(fit(parts[0], method=method, absorb="g")), rtol=1e-3)


@pytest.mark.xdist_group("dask")
@pytest.mark.parametrize(
    "options",
    [RATES | {"cluster": "broker"}, RATES | {"absorb": "broker"}, {"formula": "expected ~ years", "weights": "auto"}],
)
def test_links_and_fitted_weights_agree_everywhere(tmp_path, cluster, options):
    table = policies(3000)
    table.loc[:20, "cost"] = 1e8
    table.loc[table.zone == "b", "cost"] = 0
    table[:1000].to_csv(tmp_path / "1.csv", index=False)
    table[1000:].to_parquet(tmp_path / "2.parquet", index=False)
    want = fit(table, **options)
    for place in ({"memory_limit": "200kB"}, {"scheduler": cluster.scheduler_address}):
        assert column(fit(tmp_path, **options, **place), "ci_low") == pytest.approx(column(want, "ci_low"), rel=1e-3)


@pytest.mark.xdist_group("dask")
def test_the_other_commands_agree_too(parts, cluster):
    table, folder = parts
    model, methods = robreg.fit(table), "truncated,ols"
    for place in ({"memory_limit": "2MB"}, {"scheduler": cluster.scheduler_address}):
        assert robreg.score(model, folder, **place)["risk"] == pytest.approx(robreg.score(model, table)["risk"])
        (got,), (want,) = robreg.outliers(model, folder, 1, **place)["rows"], robreg.outliers(model, table, 1)["rows"]
        assert got.pop("unusual") == want.pop("unusual")
        assert got.pop("values") == pytest.approx(want.pop("values"))
        assert got == pytest.approx(want)
        got, want = robreg.compare(folder, methods, 2, **place), robreg.compare(table, methods, 2)
        assert [row["risk"] for row in got["methods"]] == pytest.approx(
            [row["risk"] for row in want["methods"]], rel=1e-4
        )
        got, want = (fit(data, by="g", method="huber", **more) for data, more in ((folder, place), (table, {})))
        assert np.allclose([column(g) for g in got["groups"]], [column(g) for g in want["groups"]])


@pytest.mark.xdist_group("dask")
def test_influence_and_several_models_agree_too(parts, cluster):
    table, folder = parts
    model = robreg.fit(table, method="ols")
    term = model.to_dict()["coefficients"][1]["term"]

    def figures(data, **place):
        (found,) = robreg.influence(model, data, term, **place)["terms"]
        scores = robreg.score([model, robreg.fit(data, like=model, features=term, **place)], data, **place)
        return [found["most"][0]["row"], found["most"][0]["estimate"], scores["models"][1]["std_error"]]

    for place in ({"memory_limit": "2MB"}, {"scheduler": cluster.scheduler_address}):
        assert figures(folder, **place) == pytest.approx(figures(table))


@pytest.mark.xdist_group("dask")
def test_a_fit_survives_a_killed_worker(parts, cluster):
    address = cluster.scheduler_address
    want, passes = fit(parts[1], scheduler=address), []

    def kill_partway(activity, done, total):
        passes.extend([activity] * (done == 1))
        if len(passes) == 4 and done == 1:
            os.kill(cluster.workers[0].pid, signal.SIGKILL)

    token = progress.listener.set(kill_partway)
    try:
        got = fit(parts[1], scheduler=address)
    finally:
        progress.listener.reset(token)
    assert len(passes) > 4 and got == want


def test_without_dask_the_error_says_what_to_install(monkeypatch, parts):
    monkeypatch.setitem(sys.modules, "distributed", None)
    with pytest.raises(robreg.UsageError, match=r"\[dask\]"):
        fit(parts[1], scheduler="local")


def test_an_absent_scheduler_is_a_clear_error(monkeypatch, parts):
    import socket

    monkeypatch.setattr("robreg.stores.cluster.PATIENCE", 0.3)
    with socket.socket() as ours:
        ours.bind(("127.0.0.1", 0))  # bound, but not listening
        with pytest.raises(robreg.UsageError, match="No Dask scheduler"):
            fit(parts[1], scheduler=f"tcp://127.0.0.1:{ours.getsockname()[1]}")


def test_streaming_spills_and_leaves_nothing_behind(monkeypatch, tmp_path, parts):
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    fit(parts[1], memory_limit="2MB", method="ols")
    assert not list(tmp_path.iterdir())
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path / "absent"))
    with pytest.raises(robreg.DataError, match="TMPDIR"):
        fit(parts[1], memory_limit="2MB", method="ols")


@pytest.fixture
def lone_worker(monkeypatch):
    """A cluster of one worker, on threads of this process, which nothing starts again."""
    import dask
    from distributed import LocalCluster

    monkeypatch.setattr("robreg.stores.cluster.PATIENCE", 0.5)
    with (
        dask.config.set({"distributed.comm.timeouts.connect": "1s"}),
        LocalCluster(
            n_workers=1, processes=False, protocol="tcp", host="127.0.0.1", dashboard_address="127.0.0.1:0"
        ) as cluster,
    ):
        yield cluster


@pytest.mark.xdist_group("dask")
@pytest.mark.parametrize(("lost", "message"), [("worker", "no workers left"), ("scheduler", "Lost the Dask scheduler")])
def test_a_cluster_that_goes_is_one_clear_error(parts, lone_worker, lost, message):
    victim, stopped = lone_worker.workers[0] if lost == "worker" else lone_worker.scheduler, threading.Event()

    def stop_once(*_):
        if not stopped.is_set():
            stopped.set()
            lone_worker.sync(victim.close)

    token = progress.listener.set(stop_once)
    try:
        with pytest.raises(robreg.FitError, match=message):
            fit(parts[1], scheduler=lone_worker.scheduler_address)
    finally:
        progress.listener.reset(token)


@pytest.mark.xdist_group("dask")
def test_workers_without_robreg_are_one_clear_error(parts, cluster):
    from distributed import Client

    with Client(cluster, set_as_default=False) as client:
        client.run(lambda: sys.modules.update(hidden=__import__("robreg"), robreg=None))
        try:
            with pytest.raises(robreg.FitError, match="cannot import robreg"):
                fit(parts[1], scheduler=cluster.scheduler_address)
        finally:
            client.run(lambda: sys.modules.update(robreg=sys.modules.pop("hidden")))


CONTAINERS = {
    "version 2, limited above its own group": {
        "membership": "0::/pod/job\n",
        "pod/cpu.max": "250000 100000\n",
        "pod/memory.max": "1000000000\n",
        "pod/memory.current": "900000000\n",
        "pod/memory.stat": "anon 300000000\nactive_file 100000000\ninactive_file 500000000\n",
        "pod/job/cpu.max": "max 100000\n",
        "pod/job/memory.max": "max\n",
    },
    "version 1, which sees only its own group": {
        "membership": "4:memory:/docker/1\n3:cpu,cpuacct:/docker/1\n0::/\n",
        "cpu/cpu.cfs_quota_us": "250000\n",
        "cpu/cpu.cfs_period_us": "100000\n",
        "memory/memory.limit_in_bytes": "1000000000\n",
        "memory/memory.usage_in_bytes": "900000000\n",
        "memory/memory.stat": "inactive_file 7\ntotal_inactive_file 600000000\n",
    },
}


@pytest.mark.parametrize("files", CONTAINERS.values(), ids=CONTAINERS)
def test_a_containers_limits_set_the_defaults(monkeypatch, tmp_path, files):
    monkeypatch.setattr(machine, "MEMBERSHIP", tmp_path / "membership")
    monkeypatch.setattr(machine, "CGROUPS", tmp_path)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(64), raising=False)
    assert machine.cores() == 64 and machine.container_memory() == np.inf
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert machine.cores() == 3 and machine.processes() == 2
    monkeypatch.setattr(loading, "_small_input_limit", loading._small_input_limit.__wrapped__)  # it is found once
    assert Resources().limit([]) == 0.6 * machine.free_memory() == 0.6 * 700e6
