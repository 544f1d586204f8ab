"""A call of every public function and command, on a recording of any size."""

from contextlib import redirect_stdout
from functools import partial
from io import StringIO

import mne
import numpy as np

import mne_smoothsbl as sbl
from mne_smoothsbl import baselines, commands, priors, viz
from mne_smoothsbl.solver import smooth_sbl

TEMPLATE_FUNCTIONS = {"make_template_forward", "plot_electrodes"}  # in template.py


def save_inputs(recording, directory):
    """Write the average, the forward and the covariance, and return their paths."""
    items = dict(ave=recording.evoked, fwd=recording.forward, cov=recording.cov)
    for kind, item in items.items():
        item.save(directory / f"test-{kind}.fif", overwrite=True)
    return [directory / f"test-{kind}.fif" for kind in items]


def run_command(*arguments):
    with redirect_stdout(StringIO()):
        status = commands.main([str(argument) for argument in arguments])
    if status:
        raise RuntimeError(f"The command {arguments[0]} exited with status {status}.")


def make_calls(recording, directory):
    """Return, by name, a function that prepares the arguments and returns the call.

    A name is that of the public function, with any variant after a colon.
    """
    forward, cov = recording.forward, recording.cov

    def fit(data, noise_cov=cov, function=sbl.make_smooth_sbl_inverse, **options):
        return partial(function, data, forward, noise_cov, **options)

    def use_inverse(function, *args, **options):
        return partial(function, recording.evoked, recording.inverse, *args, **options)

    def read_unloaded_raw():
        recording.raw.save(directory / "test_raw.fif", overwrite=True)
        return mne.io.read_raw(directory / "test_raw.fif")

    def read_unloaded_epochs():
        recording.epochs.save(directory / "test-epo.fif", overwrite=True)
        return mne.read_epochs(directory / "test-epo.fif", preload=False)

    def fit_band_power():
        middle = recording.epochs.times[recording.n_times // 2]
        windows = dict(control=(0, middle - 0.01), active=(middle, None))
        function = sbl.make_band_power_inverse
        return fit(recording.epochs, None, function, fmin=15, fmax=25, **windows)

    def bootstrap_sources():
        arguments = recording.epochs, fit(recording.epochs, None)(), forward
        return partial(
            sbl.bootstrap_sources, *arguments, n_resamples=10, random_state=0
        )

    def solve_arrays():
        whitened = sbl.whiten(recording.evoked, forward, cov)
        return partial(
            smooth_sbl, whitened.gain, whitened.data, n_orient=whitened.n_orient
        )

    def read_inverse():
        recording.inverse.save(directory / "test-inv.h5", overwrite=True)
        return partial(sbl.read_smooth_sbl_inverse, directory / "test-inv.h5")

    def make_labels():
        return [
            mne.Label(part, hemi=hemi, subject=space["subject_his_id"])
            for space, hemi in zip(forward["src"], ("lh", "rh"), strict=True)
            for part in np.array_split(space["vertno"], 34)
        ]

    def plot_fits(plot, fit_subjects):
        inverses = fit_subjects(recording.subjects, forward, cov)
        return partial(plot, recording.subjects, inverses, forward, show=False)

    def run_fit_command(*options):
        paths, out = save_inputs(recording, directory), directory / "results"
        return partial(
            run_command, "fit", *paths, "--out", out, "--overwrite", *options
        )

    name = "make_smooth_sbl_inverse"
    calls = {
        name: lambda: fit(recording.evoked),
        f"{name}:epochs": lambda: fit(recording.epochs, None),
        f"{name}:unloaded": lambda: fit(read_unloaded_epochs(), None),
        f"{name}:spatial_prior": lambda: fit(
            recording.evoked, spatial_prior=forward["source_rr"][:, 0] > 0
        ),
        f"{name}:fixed_sources": lambda: fit(
            recording.evoked, fixed_sources=forward["source_rr"][:1]
        ),
        f"{name}:array_prior": lambda: fit(
            recording.evoked,
            prior=priors.autoregressive(0.95).matrix(recording.n_times),
        ),
        "make_band_power_inverse": fit_band_power,
        "bootstrap_sources": bootstrap_sources,
        "whiten": lambda: fit(recording.evoked, function=sbl.whiten),
        "smooth_sbl": solve_arrays,
        "save": lambda: partial(
            recording.inverse.save, directory / "test-inv.h5", overwrite=True
        ),
        "read_smooth_sbl_inverse": read_inverse,
        "apply:dense": lambda: use_inverse(sbl.apply, dense=True),
        "apply_epochs": lambda: partial(
            sbl.apply_epochs, recording.epochs, recording.inverse, dense=False
        ),
        "apply_raw": lambda: partial(
            sbl.apply_raw, read_unloaded_raw(), recording.inverse, dense=False
        ),
        "label_time_courses": lambda: use_inverse(
            sbl.label_time_courses, make_labels()
        ),
        "make_dipoles:refine": lambda: use_inverse(
            sbl.make_dipoles, forward, refine=True
        ),
        "source_table:forward": lambda: use_inverse(sbl.source_table, forward),
        "credible_set": lambda: partial(
            sbl.credible_set,
            use_inverse(sbl.location_probability, forward)().data[:, 0],
        ),
        "compute_detection_limit": lambda: partial(
            sbl.compute_detection_limit, recording.inverse, forward
        ),
        "make_methods_text": lambda: partial(sbl.make_methods_text, recording.inverse),
        "plot_convergence": lambda: partial(
            viz.plot_convergence, recording.inverse, show=False
        ),
        "plot_source_clusters": lambda: plot_fits(
            viz.plot_source_clusters, sbl.fit_many
        ),
        "plot_group_sources": lambda: plot_fits(viz.plot_group_sources, sbl.fit_group),
        "add_to_report": lambda: partial(
            viz.add_to_report,
            mne.Report(),
            recording.evoked,
            recording.inverse,
            forward,
        ),
        "command:fit": run_fit_command,
        "command:fit_no_report": lambda: run_fit_command("--no-report"),
    }
    for function in (sbl.fit_many, sbl.fit_runs, sbl.fit_group):
        calls[function.__name__] = lambda f=function: fit(
            recording.subjects, function=f
        )
    for function, args, options in (
        (sbl.apply, (), dict(dense=False)),
        (sbl.compute_residual, (), {}),
        (sbl.explained_variance, (), {}),
        (sbl.make_dipoles, (), {}),
        (sbl.source_table, (), {}),
        (sbl.posterior_std, (), dict(dense=False)),
        (sbl.location_probability, (forward,), {}),
        (sbl.compute_source_map, (forward,), {}),
        (viz.plot_time_courses, (), dict(show=False)),
        (viz.plot_source_topomaps, (), dict(show=False)),
        (viz.plot_sources, (forward,), dict(show=False)),
        (viz.plot_source_map, (forward,), dict(show=False)),
        (viz.plot_summary, (forward,), dict(show=False)),
        (viz.plot_fit, (), dict(show=False)),
    ):
        calls[function.__name__] = partial(use_inverse, function, *args, **options)
    return dict(sorted(calls.items()))


def find_missing_functions(calls):
    """Return the public functions that no benchmark calls."""
    names = {name for name in (*sbl.__all__, *viz.__all__) if name.islower()}
    return names - {"priors", "viz"} - TEMPLATE_FUNCTIONS - set(calls)


def make_array_calls(n_rows, n_sources, n_times):
    """Return the priors and the other methods, on five active rows."""
    rng = np.random.default_rng(0)
    gain = rng.standard_normal((n_rows, n_sources)) / np.sqrt(n_rows)
    data = gain[:, :5] @ rng.standard_normal((5, n_times)).cumsum(axis=1)
    data += 0.1 * rng.standard_normal(data.shape)
    noise, alpha = dict(noise_precision=100), dict(alpha=0.5)
    smooth = dict(noise, prior=priors.autoregressive(0.9))
    penalized = dict(alpha, penalty=baselines.log_sum(0.1))
    options = dict(m_sbl=noise, mt_cs=noise, global_sbl=smooth)
    options |= dict(source_evidence=dict(smooth, source=0))
    options |= dict(matching_pursuit=dict(n_steps=20), m_omp=dict(n_sources=5))
    options |= dict(reweighted_l1=penalized, reweighted_l2=penalized)
    for name in ("ridge", "lasso", "m_bp", "m_focuss", "candes", "chartrand_yin"):
        options[name] = alpha
    calls = {
        f"baselines.{name}": partial(getattr(baselines, name), gain, data, **settings)
        for name, settings in options.items()
    }
    calls["smooth_sbl, the paper's algorithm"] = partial(
        smooth_sbl, gain, data, source_cost=0, **smooth
    )
    for name, prior in dict(
        autoregressive=priors.autoregressive(0.9),
        second_difference=priors.second_difference(),
        independent=priors.independent(),
    ).items():
        calls[f"smooth_sbl, {name}"] = partial(smooth_sbl, gain, data, prior=prior)
    return calls
