"""Fixtures that every part of the suite shares."""

import os
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import electrodes
import mne
import numpy as np
import pytest
import simulation

from mne_smoothsbl import make_smooth_sbl_inverse, make_template_forward
from mne_smoothsbl._forward import scalp_gain


@pytest.fixture(scope="session")
def data_dir():
    """Return the directory that contains MNE-sample-data/ and extra/."""
    path = Path(os.environ.get("MNE_DATASETS_SAMPLE_PATH", ""))
    if not (path / "extra" / "left_auditory_sss-ave.fif").is_file():
        pytest.skip("MNE_DATASETS_SAMPLE_PATH does not contain the test recordings")
    return path


@pytest.fixture(scope="session", autouse=True)
def set_mne_log_level():
    """Keep MNE's warnings, which are errors in this suite, and hide its info logs."""
    with mne.use_log_level("WARNING"):
        yield


@pytest.fixture(scope="session")
def toy_subjects_dir(tmp_path_factory):
    return tmp_path_factory.mktemp("subjects")


@pytest.fixture(scope="session")
def toy(toy_subjects_dir):
    """Return MEG and EEG of one source in each hemisphere. Copy before changing."""
    info = simulation.make_info()
    forward = simulation.make_forward(info, simulation.make_cortex(toy_subjects_dir))
    cov = simulation.make_cov(info)
    sources = simulation.find_nearest_sources(
        forward, (-0.04, 0.035, 0.035), (0.04, -0.035, 0.035)
    )
    time_courses = np.array(
        [simulation.make_gaussian_pulse(0.08), -simulation.make_gaussian_pulse(0.13)]
    )
    return SimpleNamespace(
        info=info,
        forward=forward,
        cov=cov,
        evoked=simulation.make_evoked(info, forward, cov, sources, time_courses),
        sources=sources,
        time_courses=time_courses,
        subjects_dir=toy_subjects_dir,
    )


@pytest.fixture(scope="session")
def sample(data_dir):
    """Return the real auditory response, on 7,263 sources. Copy before changing."""
    stem = data_dir / "MNE-sample-data/MEG/sample/sample_audvis"
    return SimpleNamespace(
        evoked=mne.read_evokeds(f"{stem}-ave.fif", 0, baseline=(None, 0)),
        forward=mne.read_forward_solution(f"{stem}-meg-eeg-oct-6-fwd.fif"),
        cov=mne.read_cov(f"{stem}-cov.fif"),
        stem=stem,
        subjects_dir=data_dir / "MNE-sample-data/subjects",
    )


@pytest.fixture(scope="session")
def inverse(toy):
    """Return the loose inverse of the toy response, with both its sources."""
    inverse = make_smooth_sbl_inverse(toy.evoked, toy.forward, toy.cov, n_sources=2)
    np.testing.assert_array_equal(inverse.sources.indices, toy.sources)
    return inverse


@pytest.fixture(scope="session")
def empty_inverse(toy):
    """Return an inverse with no sources."""
    zeros = mne.EvokedArray(0 * toy.evoked.data, toy.info, toy.evoked.tmin)
    return make_smooth_sbl_inverse(zeros, toy.forward, toy.cov)


@pytest.fixture(scope="session")
def simulate_evoked(toy):
    """Return a function that simulates a response of the toy head."""

    def simulate_evoked(
        sources=toy.sources, time_courses=toy.time_courses, cov=toy.cov, **options
    ):
        comment = options.pop("comment", "")
        evoked = simulation.make_evoked(
            toy.info, toy.forward, cov, sources, time_courses, **options
        )
        evoked.comment = comment
        return evoked

    return simulate_evoked


@pytest.fixture(scope="session")
def auditory_inverse(sample):
    """Return the default inverse of the real auditory response."""
    return make_smooth_sbl_inverse(sample.evoked, sample.forward, sample.cov)


@pytest.fixture(scope="session")
def template(data_dir, tmp_path_factory):
    """Return fsaverage5 with a coarse BEM, and its forward for 64 electrodes."""
    source = data_dir / "MNE-sample-data/subjects/fsaverage5"
    subjects_dir = tmp_path_factory.mktemp("templates")
    model = electrodes.write_template(source, subjects_dir / "small", ico=3)
    bem = subjects_dir / "small/bem/small-5120-5120-5120-bem-sol.fif"
    mne.write_bem_solution(bem, mne.make_bem_solution(model))
    make_forward = partial(
        make_template_forward,
        subject="small",
        subjects_dir=subjects_dir,
        spacing="oct5",
    )
    info = electrodes.make_info(electrodes.COLIN27)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(scalp_gain, "get_cache_directory", lambda: subjects_dir / "cache")
        yield SimpleNamespace(
            source=source,
            subjects_dir=subjects_dir,
            bem=bem,
            make_forward=make_forward,
            info=info,
            forward=make_forward(info),
        )
