"""The end of a search, from which a search of similar data can continue."""

from copy import deepcopy
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy.fft import dct

from .._utils.typing import Array
from ._components import Components
from ._objective import Run
from ._spectrum import Spectrum


class WarmStart(NamedTuple):
    """A run's final model, with the temporal components that it was fitted to."""

    run: Run
    valid: Array  # as in ``Spectrum``

    def reduce_data(self, data: Array) -> tuple[Spectrum, Components]:
        """Project (n_conditions, n_input_rows, n_times) onto the run's components."""
        components = self.run.components
        assert components.temporal_basis is not None
        coef = dct((components.gain.basis @ data).swapaxes(0, 1), norm="ortho")
        coef = coef[..., : len(self.valid)]
        values = np.tensordot(components.temporal_basis, coef, ((1, 2), (1, 2)))
        # A search updates the screen's cache, which must not affect the next search.
        screen = deepcopy(components.screen)
        spectrum = Spectrum(coef, self.valid, data.shape[-1])
        return spectrum, replace(components, data=values[:, None], screen=screen)
