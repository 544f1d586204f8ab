"""Our plots, and MNE's plots of our estimate, in a real Jupyter kernel."""

import re
from pathlib import Path
from textwrap import dedent

import nbclient
import nbformat
import pytest

from mne_smoothsbl import source_table

MANUAL = (Path(__file__).parents[2] / "doc" / "plots.rst").read_text("utf-8")
RECIPE = dedent(
    re.search(r"in nAm:\s+.. code-block:: python\n\n(.*?)\n\n", MANUAL, re.S)[1]
)
# The toy subject has no inflated surface.
RECIPE = RECIPE.replace("hemi=", 'surface="white", hemi=')
CELLS = dict(
    setup="""
import sys
import mne
from mne_smoothsbl import apply, read_smooth_sbl_inverse, viz

def block_remote_hosts(event, args):
    if event == "socket.getaddrinfo" and args[0] not in ("localhost", "127.0.0.1"):
        remote_hosts.append(args[0])
        raise OSError("This test has no network.")

remote_hosts = []
sys.addaudithook(block_remote_hosts)
%matplotlib inline
evoked = mne.read_evokeds("toy-ave.fif", 0)
forward = mne.read_forward_solution("toy-fwd.fif")
inverse = read_smooth_sbl_inverse("toy-inv.h5")
""",
    inverse="inverse",
    brain="viz.plot_sources(evoked, inverse, forward)",
    last_line="viz.plot_time_courses(evoked, inverse)",
    assigned="figure = viz.plot_time_courses(evoked, inverse)",
    later_cell="figure",
    changed="""
figure = viz.plot_time_courses(evoked, inverse)
figure.suptitle("Changed")
figure
""",
    recipe="mne.viz.set_3d_backend('notebook')\n" + RECIPE,
    recipe_values="""
assert brain.screenshot().std() > 5
data = brain.data
index = round(data["time_idx"])
maxima = [
    (brain.layered_meshes[hemi].smooth_mat @ data[hemi]["array"][:, index]).max()
    for hemi in ("lh", "rh")
]
print(data["time"][index], max(maxima))
""",
    mne_sparse="""
mne.viz.plot_sparse_source_estimates(forward['src'], apply(evoked, inverse));
""",
    remote_hosts="remote_hosts",
)


def test_notebook(toy, inverse, tmp_path):
    toy.evoked.save(tmp_path / "toy-ave.fif")
    toy.forward.save(tmp_path / "toy-fwd.fif")
    inverse.save(tmp_path / "toy-inv.h5")
    sources = f"subjects_dir = {str(toy.subjects_dir)!r}", *CELLS.values()
    notebook = nbformat.v4.new_notebook(
        cells=list(map(nbformat.v4.new_code_cell, sources))
    )
    nbclient.execute(notebook, cwd=str(tmp_path), timeout=300)
    outputs = dict(zip(CELLS, (c.outputs for c in notebook.cells[1:]), strict=True))

    def get_data(name, mime_type):
        bundles = [output.get("data", {}) for output in outputs[name]]
        return [bundle[mime_type] for bundle in bundles if mime_type in bundle]

    assert "<table" in get_data("inverse", "text/html")[0]
    assert len(get_data("brain", "application/vnd.jupyter.widget-view+json")) == 1
    expected = dict(
        brain=0, last_line=1, assigned=1, later_cell=1, changed=2, mne_sparse=1
    )
    assert {name: len(get_data(name, "image/png")) for name in expected} == expected
    assert get_data("remote_hosts", "text/plain") == ["[]"]
    table = source_table(toy.evoked, inverse)
    peak = table.iloc[table.peak_nAm.abs().argmax()]
    time, drawn_peak = map(float, outputs["recipe_values"][-1].text.split())
    assert 1e3 * time == pytest.approx(peak.peak_latency_ms, abs=0.01)
    assert drawn_peak == pytest.approx(abs(peak.peak_nAm), rel=0.02)
