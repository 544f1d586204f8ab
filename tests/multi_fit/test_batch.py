"""Many fits, in one process, in several, and on a cluster."""

import os
from contextlib import suppress

import dask
import joblib
import numpy as np
import pytest
import simulation
from distributed import Client, LocalCluster, get_task_stream
from numpy.testing import assert_allclose, assert_array_equal

from mne_smoothsbl import (
    apply,
    apply_epochs,
    fit_group,
    fit_many,
    fit_runs,
    make_smooth_sbl_inverse,
)
from mne_smoothsbl._multi_fit import batch


@pytest.fixture(scope="module")
def evokeds(simulate_evoked):
    """Return responses of different sources and trial counts, with two whiteners."""
    evokeds = [
        simulate_evoked(
            [40 * i + 5, 300 - 20 * i], nave=40 + i, seed=i, comment=f"run {i}"
        )
        for i in range(6)
    ]
    for evoked in evokeds[1::3]:
        evoked.info["bads"] = ["EEG 007"]
    return evokeds


@pytest.fixture(scope="module")
def assert_matches_separate_calls(toy, evokeds):
    separate = [make_smooth_sbl_inverse(e, toy.forward, toy.cov) for e in evokeds]

    def assert_matches(inverses):
        for evoked, actual, expected in zip(evokeds, inverses, separate, strict=True):
            assert_array_equal(actual.sources.indices, expected.sources.indices)
            assert (actual.ch_names, actual.nave) == (expected.ch_names, expected.nave)
            actual_data, expected_data = (
                apply(evoked, actual).data,
                apply(evoked, expected).data,
            )
            assert_allclose(
                actual_data, expected_data, rtol=0, atol=1e-6 * expected_data.max()
            )

    return assert_matches


@pytest.mark.parametrize("backend", ["sequential", "threading", "loky"])
def test_equals_separate_calls(toy, evokeds, assert_matches_separate_calls, backend):
    with joblib.parallel_config(backend):
        inverses = fit_many(iter(evokeds), toy.forward, toy.cov, n_jobs=2)
    assert_matches_separate_calls(inverses)


def test_options_and_lists_of_conditions(toy, evokeds):
    items, options = [evokeds[:2], evokeds[2]], dict(loose=0, tmin=0, n_sources=1)
    expected = [
        make_smooth_sbl_inverse(e, toy.forward, toy.cov, **options) for e in items
    ]
    assert fit_many(items, toy.forward, toy.cov, **options) == expected
    assert fit_many([], toy.forward, toy.cov, n_jobs=2) == []


def test_gain_is_prepared_once_for_each_whitener(toy, evokeds, monkeypatch):
    calls, prepare_forward = [], batch.prepare_forward
    monkeypatch.setattr(
        batch, "prepare_forward", lambda *a: calls.append(a) or prepare_forward(*a)
    )
    fit_many(evokeds, toy.forward, toy.cov)
    assert len(calls) == 2
    calls.clear()
    forwards = [toy.forward, toy.forward.copy(), toy.forward]
    fit_many([evokeds[0]] * 3, forwards, [toy.cov] * 3)
    assert len(calls) == 2


def test_generator_may_reuse_one_evoked(toy, evokeds, assert_matches_separate_calls):
    def iter_modified():
        reused = evokeds[0].copy()
        for evoked in evokeds:
            reused.data[:], reused.nave = evoked.data, evoked.nave
            reused.info["bads"] = evoked.info["bads"]
            yield reused

    assert_matches_separate_calls(fit_many(iter_modified(), toy.forward, toy.cov))


@pytest.fixture(scope="module")
def client():
    options = dict(n_workers=2, threads_per_worker=1, dashboard_address="127.0.0.1:0")
    with (
        dask.config.set({"distributed.admin.large-graph-warning-threshold": "1kB"}),
        LocalCluster(host="127.0.0.1", **options) as cluster,
        Client(cluster) as client,
    ):
        yield client


def test_cluster_gets_one_task_per_worker(
    toy, evokeds, assert_matches_separate_calls, client
):
    client.wait_for_workers(2)
    with joblib.parallel_config("dask"), get_task_stream() as tasks:
        inverses = fit_many(evokeds, toy.forward, toy.cov)
    assert_matches_separate_calls(inverses)
    assert ["_fit_batch" in task["key"] for task in tasks.data] == [True, True]


@pytest.mark.parametrize("fit_jointly", [fit_runs, fit_group])
def test_joint_fit_on_a_cluster(toy, simulate_evoked, client, fit_jointly):
    recordings = [simulate_evoked(seed=seed).pick("eeg") for seed in range(3)]
    recordings[1].info["bads"] = ["EEG 007"]
    expected = fit_jointly(recordings, toy.forward, toy.cov)
    client.wait_for_workers(2)
    with joblib.parallel_config("dask"), get_task_stream() as tasks:
        actual = fit_jointly(recordings, toy.forward, toy.cov, n_jobs=2)
    assert ["_reduce_gains" in task["key"] for task in tasks.data] == [True, True]
    for evoked, *inverses in zip(recordings, actual, expected, strict=True):
        assert inverses[0].n_sources == 2
        assert_allclose(*(apply(evoked, item).data for item in inverses), atol=1e-12)


@pytest.mark.parametrize("backend", ["sequential", "dask"])
def test_forward_and_covariance_per_response(toy, evokeds, backend, request):
    if backend == "dask":
        request.getfixturevalue("client")
    doubled = toy.forward.copy()
    doubled["sol"]["data"] *= 2
    epochs_all = simulation.make_epochs(toy.evoked, toy.cov, 20)
    epochs = epochs_all.copy().pick("eeg")
    items = [evokeds[0], evokeds[0], epochs, [epochs, epochs[:8].average()]]
    forwards = [toy.forward, doubled, toy.forward, doubled]
    covs = [toy.cov, toy.cov, None, None]
    with joblib.parallel_config(backend):
        inverses = fit_many(items, forwards, covs, n_sources=2)
    for actual, *arguments in zip(inverses, items, forwards, covs, strict=True):
        expected = make_smooth_sbl_inverse(*arguments, n_sources=2)
        assert_array_equal(actual.sources.indices, expected.sources.indices)
        actual_data, expected_data = (
            apply_epochs(epochs_all[0], inverse)[0].data
            for inverse in (actual, expected)
        )
        assert_allclose(actual_data, expected_data, atol=1e-6 * expected_data.max())


def test_task_of_a_killed_worker_is_rerun(
    toy, evokeds, assert_matches_separate_calls, client, tmp_path
):
    marker, test_pid = tmp_path / "killed", os.getpid()

    class WorkerKillingDict(dict):
        """Terminate the first worker that reads the gain."""

        def __getitem__(self, key):
            if os.getpid() != test_pid:
                with suppress(FileExistsError):
                    marker.touch(exist_ok=False)
                    os._exit(1)
            return super().__getitem__(key)

    forward = toy.forward.copy()
    forward["sol"] = WorkerKillingDict(forward["sol"])
    with joblib.parallel_config("dask"):
        inverses = fit_many(evokeds, forward, toy.cov)
    assert marker.exists()
    assert_matches_separate_calls(inverses)


def test_error_names_its_evoked_before_any_fit(toy, evokeds, monkeypatch):
    monkeypatch.delattr(batch, "_fit_batch")
    corrupted = evokeds[2].copy()
    corrupted.data[-1, 3] = np.nan
    with pytest.raises(ValueError, match=r'evokeds\[1\] \("run 2"\): .*NaN.*EEG 039'):
        fit_many([evokeds[0], corrupted], toy.forward, toy.cov, n_jobs=2)
    with pytest.raises(TypeError, match=r"evokeds\[1\]: .*got str"):
        fit_many([evokeds[0], "run-ave.fif"], toy.forward, toy.cov)


def test_error_in_a_worker_names_its_evoked(toy, evokeds):
    forward = toy.forward.copy()
    forward["sol"]["data"][forward.ch_names.index("EEG 007"), 30] = np.nan
    with pytest.raises(
        ValueError, match=r'evokeds\[1\] \("run 2"\): forward contains NaN'
    ):
        fit_many(evokeds[1:3], forward, toy.cov, n_jobs=2)


@pytest.mark.filterwarnings("ignore:.*The data contain a clear response")
def test_warning_in_a_worker_reaches_the_caller(toy, evokeds):
    zero_evoked = evokeds[3].copy()
    zero_evoked.data[:] = 0
    with pytest.warns(RuntimeWarning, match=r'evokeds\[1\] \("run 3"\): n_sources'):
        fit_many([evokeds[0], zero_evoked], toy.forward, toy.cov, n_sources=1, n_jobs=2)


def test_invalid_input_raises(toy, evokeds):
    with pytest.raises(TypeError, match="evokeds must be a list"):
        fit_many(toy.evoked, toy.forward, toy.cov)
    with pytest.raises(TypeError, match=r"got dict.*values"):
        fit_many({"run": toy.evoked}, toy.forward, toy.cov)
    with pytest.raises(TypeError, match=r"^forward must be"):
        fit_many(evokeds, toy.cov, toy.forward)
    with pytest.raises(ValueError, match="forward has 2 items, but evokeds has 6"):
        fit_many(evokeds, [toy.forward] * 2, toy.cov)
    with pytest.raises(ValueError, match="noise_cov has 1 items, but evokeds has more"):
        fit_many(iter(evokeds), toy.forward, [toy.cov])
    with pytest.raises(ValueError, match="noise_cov has 7 items, but evokeds has 6"):
        fit_many(iter(evokeds), toy.forward, [toy.cov] * 7)
    with pytest.raises(TypeError, match="depth"):
        fit_many(evokeds, toy.forward, toy.cov, depth=0.8)
    with pytest.raises(ValueError, match="n_jobs must be"):
        fit_many(evokeds, toy.forward, toy.cov, n_jobs=0)
