"""Settings for the whole run, the package's doctests included."""

import api
import examples
import matplotlib.pyplot as plt
import pytest

from kernelthesis.datasets import SOURCES, local_path


class EveryTest:
    """A plugin, because a fixture in this file would not reach the doctests."""

    def pytest_runtest_setup(self, item):
        """Give a public example nothing but the imports that the API page shows with it."""
        if isinstance(item, pytest.DoctestItem) and api.homes().keys() & set(
            item.name.removeprefix(item.dtest.globs["__name__"]).split(".")
        ):
            header = examples.imports(item.dtest.docstring, item.dtest.globs, api.homes())
            item.dtest.globs = {"__name__": "__main__"}
            exec(header, item.dtest.globs)

    def pytest_runtest_teardown(self):
        plt.close("all")


def pytest_configure(config):
    plt.switch_backend("Agg")
    config.pluginmanager.register(EveryTest())
    config.addinivalue_line("markers", "needs_data(name): skip unless the data set is on disk")


def pytest_collection_modifyitems(items):
    for item in items:
        names = [name for marker in item.iter_markers("needs_data") for name in marker.args]
        if isinstance(item, pytest.DoctestItem):
            # An example needs a data set if it calls its loader, or the experiment of that name.
            source = "".join(example.source for example in item.dtest.examples)
            names += [name for name in SOURCES if f"{name}(" in source]
            names += ["panel"] * source.startswith("quantiles(")
        for name in names:
            if not all(local_path(url).exists() for url in SOURCES[name]):
                reason = f"needs the {name} data: run kernelthesis.datasets.load_{name}() once"
                item.add_marker(pytest.mark.skip(reason=reason))


@pytest.fixture(scope="module")
def cluster():
    """Yield a client of two worker processes on loopback."""
    import dask
    from distributed import Client, LocalCluster

    # An idle worker may steal a task, and its chunk with it. Without that, a test can tell
    # whether our own graph moves rows.
    with (
        dask.config.set({"distributed.scheduler.work-stealing": False}),
        LocalCluster(
            n_workers=2,
            threads_per_worker=1,
            processes=True,
            host="127.0.0.1",
            dashboard_address=None,
            # The scheduler serves HTTP even with no dashboard: keep that on loopback too.
            scheduler_kwargs={"dashboard": False, "dashboard_address": "127.0.0.1:0"},
        ) as workers,
        Client(workers) as client,
    ):
        yield client
