"""The command, on stand-in experiments and suites, so that no test here is slow."""

import io
import sys

import pytest
from matplotlib.figure import Figure

from kernelthesis import __version__, benchmarks, experiments
from kernelthesis.benchmarks.measure import Measurement
from kernelthesis.benchmarks.runner import run_benchmark, summary
from kernelthesis.cli import main
from kernelthesis.report import Report


def echo(**options):
    """Repeat 100% of the options."""
    return Report({"Options, ε included": [options]}, Figure(figsize=(1, 1)))


def sprint(*, quick=False):
    """Run a short way."""
    yield Measurement("dash", 1.0 if quick else 9.0, "laps")


def relay(*, quick=False):
    """Run with a peer."""
    yield Measurement("first leg", 1.0, "laps")
    raise ModuleNotFoundError(name="himalaya.kernel_ridge")


@pytest.fixture
def offer(monkeypatch, tmp_path):
    """Replace the functions that a package lists, and work in an empty folder."""
    monkeypatch.chdir(tmp_path)

    def replace(package, **functions):
        monkeypatch.setattr(package, "__all__", list(functions))
        for name, function in functions.items():
            monkeypatch.setattr(package, name, function, raising=False)

    return replace


def exit_code(*arguments):
    with pytest.raises(SystemExit) as stop:
        main(arguments)
    return stop.value.code


def test_help_lists_every_real_experiment(capsys, monkeypatch):
    monkeypatch.setenv("COLUMNS", "200")
    assert exit_code("--help") == 0
    text = " ".join(capsys.readouterr().out.split())
    for name in experiments.__all__:
        assert (line := summary(getattr(experiments, name)))
        assert f"{name} {line}" in text


def test_no_command_prints_the_help(offer, capsys):
    offer(experiments, echo=echo)
    main([])
    assert "Repeat 100% of the options." in capsys.readouterr().out


def test_version(capsys):
    assert exit_code("--version") == 0
    assert capsys.readouterr().out == f"kernelthesis {__version__}\n"


@pytest.mark.parametrize(
    ("flags", "options", "folder"),
    [
        ("", {"quick": False, "random_state": 0}, "figures"),
        ("--quick --seed 7 --output a/b", {"quick": True, "random_state": 7}, "a/b"),
    ],
)
def test_an_experiment_prints_and_saves(offer, capsys, tmp_path, flags, options, folder):
    offer(experiments, echo=echo)
    main(["echo", *flags.split()])
    assert capsys.readouterr().out.startswith(str(echo(**options, verbose=False)))
    assert (tmp_path / folder / "echo.png").read_bytes().startswith(b"\x89PNG")


def test_a_terminal_gets_a_progress_bar(offer, capsys, monkeypatch):
    offer(experiments, echo=echo)
    offer(benchmarks, sprint=sprint)
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    main(["echo"])
    main(["benchmark"])
    printed = capsys.readouterr()
    assert str(echo(quick=False, random_state=0, verbose=True)) in printed.out
    assert "sprint" in printed.err


def test_greek_letters_survive_a_narrow_encoding(offer, monkeypatch):
    offer(experiments, echo=echo)
    monkeypatch.setattr(sys, "stdout", io.TextIOWrapper(pipe := io.BytesIO(), encoding="ascii"))
    main(["echo"])
    assert pipe.getvalue().startswith(rb"Options, \u03b5 included")


def test_an_unusable_folder_loses_no_table(offer, capsys, tmp_path):
    offer(experiments, echo=echo)
    (tmp_path / "figures").touch()
    assert "Choose another --output" in exit_code("echo")
    assert "Options" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("error", "message"),
    [
        (FileNotFoundError("Get toy.csv."), "kernelthesis: Get toy.csv."),
        (ModuleNotFoundError(name="rdkit"), 'pip install ".[chem]"'),
        (KeyboardInterrupt(), "130"),
    ],
)
def test_an_expected_error_is_one_message(offer, error, message):
    def fail(**options):
        raise error

    offer(experiments, fail=fail)
    assert message in str(exit_code("fail"))


@pytest.mark.parametrize(
    "line", ["nothing", "echo --seed -1", "echo --seed x", "benchmark nothing"]
)
def test_a_bad_argument_is_named(offer, capsys, line):
    offer(experiments, echo=echo)
    assert exit_code(*line.split()) == 2
    assert repr(line.split()[-1]) in capsys.readouterr().err


def test_the_benchmark_goes_on_after_a_missing_extra(offer, capsys):
    offer(benchmarks, relay=relay, sprint=sprint)
    main(["benchmark"])
    text = capsys.readouterr().out
    for part in ("processor", "scikit-learn", "first leg", ".[benchmark]", "dash"):
        assert part in text


def test_long_suites_run_only_when_asked_for(offer, capsys, monkeypatch):
    offer(benchmarks, relay=relay, sprint=sprint)
    monkeypatch.setattr(benchmarks, "LONG", ("sprint",))
    for arguments in ([], ["--long"], ["sprint"]):
        main(["benchmark", *arguments])
        assert ("laps" in capsys.readouterr().out.partition("sprint:")[2]) == bool(arguments)


def test_the_benchmark_runs_only_the_named_suites(offer):
    offer(benchmarks, relay=relay, sprint=sprint)
    tables = run_benchmark(["sprint", "sprint"], quick=True).tables
    assert list(tables) == ["Machine", "sprint: Run a short way."]
    assert tables["sprint: Run a short way."] == [{"work": "dash", "measured": 1.0, "unit": "laps"}]
    with pytest.raises(ValueError, match="suite must be one of 'relay', 'sprint'"):
        run_benchmark(["walk"])
