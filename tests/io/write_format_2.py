"""Provenance of ``data/format_2``: files saved by version 0.2.0, with their results.

The files are never regenerated. This script ran once, with the package and
``tests/simulation.py`` of that version on ``PYTHONPATH``.
"""

from pathlib import Path
from tempfile import TemporaryDirectory

import mne
import numpy as np
import simulation

import mne_smoothsbl as sbl

OUTPUT_DIRECTORY = Path(__file__).parent / "data" / "format_2"


def write_case(name, evoked, inverse):
    """Write the inverse, and its estimates of ``evoked`` as read from its file."""
    stem = OUTPUT_DIRECTORY / name
    evoked.save(f"{stem}-ave.fif.gz")
    evoked = mne.read_evokeds(f"{stem}-ave.fif.gz", 0)
    inverse.save(f"{stem}-inv.h5")
    np.savez_compressed(
        f"{stem}.npz",
        vertices=np.hstack(inverse.vertices),
        positions=inverse.positions,
        estimate=sbl.apply(evoked, inverse, pick_ori="vector").data,
        unsmoothed=sbl.apply(evoked, inverse, pick_ori="vector", smooth=False).data,
    )


def write_evoked_case(info, forward, cov, indices):
    """Fit epochs with a bad channel, offsets, a wrong EEG gain and location priors."""
    pulses = [4 * simulation.make_gaussian_pulse(peak) for peak in (0.08, 0.13)]
    signal = simulation.make_evoked(info, forward, None, indices, np.array(pulses))
    signal.data[mne.pick_types(info, eeg=True)] *= 2
    offsets = simulation.draw_noise(cov, 1, seed=1)
    epochs = simulation.make_epochs(signal, cov, 50)
    epochs.apply_function(lambda data: data + 3 * offsets, channel_wise=False)
    epochs.apply_function(lambda data: 0 * data, picks=[0])
    inverse = sbl.make_smooth_sbl_inverse(
        epochs,
        forward,
        spatial_prior=np.linspace(1, 2, forward["nsource"]),
        fixed_sources=forward["source_rr"][indices[:1]],
    )
    write_case("evoked", epochs.average(), inverse)


def write_band_power_case(info, forward, cov, indices):
    """Fit a 20 Hz oscillation whose amplitude is 4 times that of the control's."""
    phases = 2 * np.pi * 20 * simulation.TIMES
    active, control = (
        simulation.make_epochs(
            simulation.make_evoked(
                info, forward, None, indices[:1], amplitude * np.sin(phases)[None]
            ),
            cov,
            60,
            seed,
        ).pick("eeg")
        for seed, amplitude in enumerate([200e-9, 50e-9])
    )
    inverse = sbl.make_band_power_inverse(
        active, forward, fmin=15, fmax=25, control=control
    )
    write_case("band_power", active.average(), inverse)


if __name__ == "__main__":
    info = simulation.make_info()
    picks = np.r_[np.arange(0, 306, 7), mne.pick_types(info, eeg=True)]
    info = mne.pick_info(info, picks)
    with TemporaryDirectory() as subjects_dir:
        cortex = simulation.make_cortex(Path(subjects_dir))
    forward, cov = simulation.make_forward(info, cortex), simulation.make_cov(info)
    indices = simulation.find_nearest_sources(
        forward, (-0.04, 0.035, 0.035), (0.04, -0.035, 0.035)
    )
    OUTPUT_DIRECTORY.mkdir()
    write_evoked_case(info, forward, cov, indices)
    write_band_power_case(info, forward, cov, indices)
