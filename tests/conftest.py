"""Settings for the whole run, the package's doctests included."""

import matplotlib.pyplot as plt
import pytest

from kernelthesis.datasets import SOURCES, local_path


class FigureCloser:
    """A plugin, because a fixture in this file would not reach the doctests."""

    def pytest_runtest_teardown(self):
        plt.close("all")


def pytest_configure(config):
    plt.switch_backend("Agg")
    config.pluginmanager.register(FigureCloser())
    config.addinivalue_line("markers", "needs_data(name): skip unless the data set is on disk")


def pytest_collection_modifyitems(items):
    for item in items:
        names = [name for marker in item.iter_markers("needs_data") for name in marker.args]
        if isinstance(item, pytest.DoctestItem):
            # An example needs a data set if it calls its loader, or the experiment of that name.
            source = "".join(example.source for example in item.dtest.examples)
            names += [name for name in SOURCES if f"{name}(" in source]
        for name in names:
            if not all(local_path(url).exists() for url in SOURCES[name]):
                reason = f"needs the {name} data: run kernelthesis.datasets.load_{name}() once"
                item.add_marker(pytest.mark.skip(reason=reason))
