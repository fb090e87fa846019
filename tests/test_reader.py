"""The one reader: every container and spelling of a table means the same."""

import pickle
import subprocess
import sys
import tracemalloc
import unicodedata
from datetime import date, datetime, time, timedelta
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from babel.dates import format_date
from babel.numbers import format_currency, format_decimal
from matplotlib.figure import Figure
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.tree import DecisionTreeRegressor

import kernelthesis as kt
from kernelthesis.data.design import Design
from kernelthesis.data.levels import find_levels
from kernelthesis.data.table import check_paired, read_labels, read_numbers, read_table
from kernelthesis.kernels import Gaussian
from kernelthesis.plots import plot_importances
from kernelthesis.plots.style import styled

rng = np.random.default_rng(0)
AMOUNTS = np.append(rng.normal(0, 3000, 40).round(2), [1234567.5, 0.5, 12])
DAYS = pd.date_range("2022-12-20", periods=60, freq="7D")
SECONDS = (DAYS - pd.Timestamp(0)).total_seconds().to_numpy()
LOCALES = (
    "en_US en_GB en_IN de_DE de_CH fr_FR es_ES it_IT pt_BR nl_NL sv_SE pl_PL ru_RU ja_JP".split()
)


def column(values, **options):
    return read_table({"x": values}, **options).column("x")


def kind(values):
    return read_table({"x": values}).schema.kinds["x"]


def labels(categories):
    return [None if code < 0 else categories.levels[code] for code in categories.codes]


def contents(table):
    def cells(c):
        return labels(c) if c.kind == "category" else c.seconds if c.kind == "time" else c.values

    return {c.name: (c.kind, [str(cell) for cell in cells(c)]) for c in table.columns}


# Numbers


@pytest.mark.parametrize("locale", LOCALES)
def test_amounts_as_each_locale_writes_them(locale):
    for write in (
        lambda v: format_decimal(v, locale=locale),
        lambda v: format_decimal(v, locale=locale, group_separator=False),
        lambda v: format_currency(v, "EUR", locale=locale),
        lambda v: format_currency(v, "USD", locale=locale, format_type="accounting"),
    ):
        text = [write(amount) for amount in AMOUNTS]
        assert_array_equal(column(text).values, AMOUNTS)
        assert_array_equal(read_numbers(text, "y"), AMOUNTS)


@pytest.mark.parametrize(
    ("text", "values"),
    [
        (["12%", "7.5 %", "-1%"], [0.12, 0.075, -0.01]),
        (["1.5E+03", " 2 ", "'3", ".5", "4-", "+6", "7."], [1500, 2, 3, 0.5, -4, 6, 7]),
        (["1,5E+03", "2"], [1500, 2]),
        (["2,142E+03", "-1,005E-01"], [2142, -0.1005]),
        (["1.2K", "850", "3.4M", "7k"], [1200, 850, 3.4e6, 7000]),
        (["$1.2k", "($3 million)", "$2B", "$40"], [1200, -3e6, 2e9, 40]),
        (["1,2 M€", "300 k€"], [1.2e6, 3e5]),
        (["300 K", "273.15 K"], [300, 273.15]),
        (["12,500", "987", "1,234"], [12500, 987, 1234]),
        (["12.500", "987", "1.234"], [12500, 987, 1234]),
        (["1.234", "2.500"], [1.234, 2.5]),
        (["$1,234", "$25,678"], [1234, 25678]),
        (["0,123", "1,234"], [0.123, 1.234]),
        (["TRUE", "false", True], [1, 0, 1]),
        (["12.5 kg", "3 kg"], [12.5, 3]),
        (["12.5kg", "3kg"], [12.5, 3]),
        (["Rs.100", "Rs.2.5"], [100, 2.5]),
        ([" $ -   ", " $ 5.00 "], [0, 5]),
        ([Decimal("1.5"), 2, "3", None, Decimal("NaN")], [1.5, 2, 3, np.nan, np.nan]),
        (["1", "", "-", "n/a", "#DIV/0!", "#N/A", "NULL", "2"], [1, *[np.nan] * 6, 2]),
        ([timedelta(hours=1), pd.Timedelta(days=1)], [3600, 86400]),
        (["1 days 00:00:01", "37:15:00"], [86401, 134100]),
    ],
)
def test_spellings_of_numbers(text, values):
    assert_allclose(column(text).values, values, rtol=1e-15)


@pytest.mark.parametrize("text", [["0.5M", "10mM", "5mM"], ["12B", "14K", "3A", "7C"]])
def test_a_letter_among_other_units_or_labels_is_no_multiple(text):
    assert set(column(text * 5).levels) == set(text)


@pytest.mark.parametrize("cell", ["12o0", "<0.01", "1,23,4", "2023-01-28"])
@pytest.mark.parametrize("repeats", [1, 20])
def test_a_stray_cell_among_numbers_is_named(cell, repeats):
    text = [*map(str, AMOUNTS[:30]), *[cell] * repeats]
    with pytest.raises(ValueError, match=f"Column 'x' of X holds '{cell}' in row 30.*Correct"):
        column(text)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (["1,234", "5,678"], "'1,234' in row 0.*1234 or 1.234.*thousands="),
        (["1,5", "2.5", "1,234"], "'1,234' in row 2.*ambiguous"),
        (["03/03/2023", "01/02/2023"], "'01/02/2023' in row 1.*2023-02-01 or 2023-01-02.*dayfirst"),
        (["28/01/2023", "01/28/2023", "01/02/2023"], "row 2.*ambiguous"),
        (["23/01/28", "23/02/01", "23/02/14"], "'23/01/28' in row 0.*four digits"),
        (["$5", "€6"], "'€6' in row 1.*one unit"),
        (["1", "inf"], "infinity in row 1"),
    ],
)
def test_what_cannot_be_settled_is_refused(text, message):
    with pytest.raises(ValueError, match=message):
        column(text)


# Times


@pytest.mark.parametrize("locale", LOCALES)
@pytest.mark.parametrize("length", ["short", "medium", "long", "full"])
def test_dates_as_each_locale_writes_them(locale, length):
    assert_array_equal(column([format_date(d, length, locale) for d in DAYS]).seconds, SECONDS)


@pytest.mark.parametrize(
    "form",
    ["%d-%b-%y", "%d%b%Y", "%m/%d/%Y %I:%M %p", "%d.%m.%Y %H:%M:%S", "%Y-%m-%dT%H:%M:%S+02:00"],
)
def test_dates_as_programs_write_them(form):
    assert_array_equal(column(list(DAYS.strftime(form))).seconds, SECONDS)


def test_a_time_keeps_its_local_clock_in_every_library_and_unit():
    naive = pd.Series(DAYS + pd.Timedelta(hours=8))
    zoned = naive.dt.tz_localize("Europe/Paris")
    forms = [zoned, zoned.astype(str), list(zoned), pl.from_pandas(zoned), pa.array(zoned)]
    forms += [naive.to_numpy().astype(f"M8[{unit}]") for unit in ("h", "ms", "ns")]
    for form in forms:
        assert_array_equal(column(form).seconds, SECONDS + 8 * 3600)


@pytest.mark.parametrize("frequency", ["W", "M", "Q"])
def test_a_period_is_its_first_instant(frequency):
    periods = DAYS.to_period(frequency)
    for form in periods, pd.Series(periods), list(periods), periods.astype(str):
        assert_array_equal(column(form).seconds, column(periods.start_time).seconds)


def test_times_of_day():
    clocks = [time(7, 30), None, time(17)]
    for form in clocks, pl.Series(clocks), pa.array(clocks), ["7:30 AM", "", "17:00:00"]:
        assert_array_equal(column(form).seconds, [27000, np.nan, 61200])
        assert column(form).of_day


def test_prediction_follows_the_training_convention():
    training = {"day": ["01/28/2023", "01/02/2023"], "amount": ["712,50", "1.163,74"]}
    schema = pickle.loads(pickle.dumps(read_table(training).schema))
    new = schema.read({"amount": ["1.234"], "day": ["03/02/2023"]})
    assert new.column("amount").values == [1234]
    assert new.column("day").seconds == read_numbers([date(2023, 3, 2)], "day")
    for wrong in 20200101, "20200101.5", time(3):
        with pytest.raises(ValueError, match=r"'day'.*not a date"):
            schema.read({"amount": [1], "day": [wrong]})
    with pytest.raises(ValueError, match=r"'amount'.*not a number"):
        schema.read({"amount": DAYS, "day": DAYS})
    assert schema.read({"amount": [None], "day": [np.nan]}).column("day").missing.all()


# Containers

COLUMNS = {
    "count": [1, None, 3, 4],
    "price": [Decimal("1.50"), Decimal("2.25"), None, Decimal("4.00")],
    "flag": [True, False, None, True],
    "town": ["u", None, "v", "u"],
    "day": [date(2020, 1, 1), date(2020, 1, 2), None, date(2021, 1, 1)],
    "wait": [timedelta(1), None, timedelta(2), timedelta(0, 5)],
    "tags": [["a", "b"], None, [], ["b"]],
    "point": [[0.5, 1.0], [1.5, 2.0], None, [0.0, 1.0]],
    "address": [
        {"floor": 1, "street": "A"},
        {"floor": 2, "street": "B"},
        None,
        {"floor": 2, "street": "A"},
    ],
}
ARROW = pa.table(COLUMNS)
CONTAINERS = {
    "pandas": lambda: pd.DataFrame(COLUMNS),
    "nullable": lambda: pd.DataFrame(COLUMNS).convert_dtypes(),
    "pandas on Arrow": lambda: ARROW.to_pandas(types_mapper=pd.ArrowDtype),
    "polars": lambda: pl.DataFrame(COLUMNS),
    "lazy": lambda: pl.LazyFrame(COLUMNS),
    "Arrow": lambda: pa.concat_tables([ARROW[:1], ARROW[1:]]),
    "record batch": lambda: ARROW.to_batches()[0],
    "records": lambda: [
        {k: v for k, v in row.items() if v is not None} for row in ARROW.to_pylist()
    ],
}


@pytest.mark.parametrize("container", CONTAINERS)
def test_containers_agree(container):
    wanted = read_table(COLUMNS)
    assert list(wanted.schema.kinds.values()) == [
        *["number", "number", "number", "category", "time", "number", "set", "vector"],
        *["number", "category"],
    ]
    assert contents(read_table(CONTAINERS[container]())) == contents(wanted)
    assert contents(wanted.schema.read(CONTAINERS[container]())) == contents(wanted)


def test_a_row_alone_reads_as_it_does_in_its_batch():
    table = read_table(COLUMNS)
    for row, record in enumerate(ARROW.to_pylist()):
        for alone in [record], pd.DataFrame([record]), pl.DataFrame([record]):
            assert contents(table.schema.read(alone)) == contents(table[row : row + 1])
    schema = read_table({"x": [True, False, "unknown"] * 3}).schema
    for batch in [True], [True, "unknown"], np.array([True]), ["True"]:
        assert labels(schema.read({"x": batch}).column("x"))[0] is True


def test_arrays_masks_and_sparse_matrices():
    X = np.array([[0, 1.5], [2, 0], [3, 4]])
    for form in X.tolist(), X.astype(object), X.astype(str), sparse.dok_array(X):
        assert contents(read_table(form)) == contents(read_table(X))
    for form in np.ma.masked_equal(X, 2), list(np.ma.masked_equal(X, 2)):
        assert_array_equal(read_table(form).column(0).values, [0, np.nan, 3])
        assert_array_equal(read_numbers(form, "y")[:, 0], [0, np.nan, 3])
    assert labels(read_labels(np.ma.masked_equal([5, 6, 7], 6), "groups")) == [5, None, 7]


def test_columns_are_matched_by_name():
    schema = read_table({"a": [1, 2], "b": [3, 5], "constant": [0, 0]}).schema
    assert schema.read({"extra": ["x"], "b": [7], "a": [8]}).column("a").values == [8]
    assert schema.read([[8, 7, 0]]).column("a").values == [8]
    with pytest.raises(ValueError, match="no column 'b'"):
        schema.read({"a": [1], "B": [2]})
    with pytest.raises(ValueError, match="2 features"):
        schema.read([[1, 2]])


@pytest.mark.parametrize(
    ("X", "message"),
    [
        ({"a": [1, 2], "b": [1]}, "differ in length"),
        ([[1, 2], [3]], "Row 1"),
        (pd.DataFrame([[1, 2]], columns=["a", "a"]), "two columns named 'a'"),
        ({"a": []}, "0 rows"),
        ({"a": 3}, "one int"),
        ("table.csv", "must be a table"),
        ({"a": [object(), object()]}, "'a'.*no kind"),
        ({"a": [[0.5, 1.5], [0.5, 2.5], [0.5]]}, "row 2.*2 numbers"),
        ({"a": pd.Series([1, 2]), "b": pd.Series([1, 2])[::-1]}, "another order"),
    ],
)
def test_malformed_tables_are_named(X, message):
    with pytest.raises(ValueError, match=message):
        read_table(X)


def test_other_labels_are_paired_by_position():
    check_paired(X=pd.DataFrame({"a": [1, 2]}, index=[7, 5]), y=pd.Series([1, 2]))
    with pytest.raises(ValueError, match="X and y"):
        check_paired(X={"a": pd.Series([1, 2], index=[1, 0])}, y=pd.Series([1, 2]))


# Categories


def test_a_categorical_is_a_category_with_its_nulls_and_its_order():
    values = ["low", None, "high", "mid"]
    order = ["low", "mid", "high"]
    ordered = pd.Series(pd.Categorical(values, order, ordered=True))
    on_arrow = pa.table({"x": ordered}).to_pandas(types_mapper=pd.ArrowDtype)["x"]
    for form in ordered, pa.array(ordered), on_arrow, pl.Series(values, dtype=pl.Enum(order)):
        read = column(form)
        assert (read.ordered, list(read.levels), labels(read)) == (True, order, values)
    for form in pa.array(values).dictionary_encode(), pl.Series(values, dtype=pl.Categorical):
        assert (column(form).ordered, labels(column(form))) == (False, values)
    for form in pd.Categorical([0, 1, 2]), pa.array([0, 1, 2]).dictionary_encode():
        assert column(form).levels == (0, 1, 2)


def test_levels_neither_merge_nor_split():
    big = [2**53, 2**53 + 1, None]
    for form in big, pd.array(big, "Int64"), pl.Series(big), pa.array(big):
        assert labels(read_labels(form, "groups")) == big
    assert read_labels(["1", "1.0"], "groups").levels == ("1", "1.0")
    assert labels(column(["town"] * 20 + ["Town", " town\0", "city"]))[-3:] == [
        "town",
        "town",
        "city",
    ]
    cafes = [unicodedata.normalize(form, "Café") for form in ("NFC", "NFD")] * 5
    assert len(read_labels(cafes, "groups").levels) == 1
    assert column(["AA"] * 81 + ["Aa"] * 18 + ["aa"]).levels == ("AA", "Aa", "aa")
    assert column(["+", "-", ""] * 2).levels == ("+", "-")
    assert column(["Brick", "None", "n/a", "-"] * 2).levels == ("Brick", "None")


def test_new_levels_follow_the_training_ones():
    schema = read_table({"x": ["York", "Leeds", "2"]}).schema
    new = schema.read({"x": ["york ", "Bath", 2, None, "Bath"]}).column("x")
    assert (new.levels, new.codes.tolist()) == (("2", "Leeds", "York", "Bath"), [2, 3, 0, -1, 3])
    days = read_labels(DAYS[:2], "day").levels
    assert find_levels(days, [DAYS[1].date(), "2022-12-20", datetime(2000, 1, 1)]).tolist() == [
        1,
        0,
        -1,
    ]


def test_rows_of_weight_zero_decide_nothing():
    X = {"a": [1, 1, 2], "b": ["v", "w", "u"], "c": ["1.5", "2.5", None]}
    table = read_table(X, weights=[1, 2, 0])
    assert table.schema == read_table({name: cells[:2] for name, cells in X.items()}).schema
    assert labels(table.column("b")) == X["b"]


# Kinds

WORDS = "good bad cheap phone case sound battery screen fast slow very broken".split()
SMILES = ["CCO", "c1ccccc1", "CC(=O)O", "C", "CCN(CC)CC", "[Na+].[Cl-]", "C[C@H](N)C(=O)O"]


def phrases(words, length, space=" "):
    return [space.join(rng.choice(words, length)) for _ in range(200)]


@pytest.mark.parametrize(
    ("values", "wanted"),
    [
        (phrases(WORDS, 3), "text"),
        (phrases(WORDS, 12)[:50] * 4, "text"),
        (phrases("手机 很好 太贵 屏幕 电池 不错 便宜".split(), 4, ""), "text"),
        (phrases("อาหาร อร่อย มาก ราคา แพง ดี".split(), 4, ""), "text"),
        (phrases("खाना बहुत अच्छा महंगा सेवा ठीक".split(), 4), "text"),
        ([f"Shop {i % 150}" for i in range(900)], "category"),
        (["Strongly agree with it", "Do not agree with it"] * 50, "category"),
        (["18-24", "25-34", "35-44", "65+"] * 9, "category"),
        (["0", "1", "2", "3+"] * 9, "category"),
        (["0", "1", "2", "3", "4", "5+"] * 9, "category"),
        (["4", "6", "8"] * 9 + ["rotary"], "category"),
        (["1st", "2nd", "4th", "5th"] * 3, "category"),
        (["1 A", "1 B", "2 A"] * 3, "category"),
        (["10 AM", "11am", "2 PM"], "time"),
        (["02134", "10001", "94103"] * 3, "category"),
        (["May", "June", "July"] * 3, "category"),
        (["CO", "NO", "N", "CN", "SO"] * 3, "category"),
        (["CO", "NO2", "SO2", "O3", "CO2"] * 3, "category"),
        ([f"C{i}" for i in range(200)], "ignored"),
        ([f"Customer {i}" for i in range(200)], "ignored"),
        ([f"user{i}@example.org" for i in range(200)], "ignored"),
        (["same"] * 5, "ignored"),
        ([None] * 5, "ignored"),
        ([1.0, None, 1.0], "number"),
        (list(range(200)), "number"),
        ([{1, 2}, {2}], "set"),
        (phrases(WORDS, 3, "; "), "set"),
        (["['a', 'b']", "[]", "['a']"], "set"),
        ([str(row) for row in rng.normal(size=(30, 5))], "vector"),
        ([str(row) for row in rng.normal(size=(30, 5)).tolist()], "vector"),
        (["(0, 10]", "(10, 20]"] * 3, "category"),
        ([True, False] * 9 + ["unknown"], "category"),
        ([[1, 2], [2], [5, 6, 7]], "set"),
        (list(rng.normal(size=(30, 64)) + rng.normal(size=(30, 1)) * 5), "vector"),
        (list(np.sin(rng.normal(size=(30, 1)) + np.linspace(0, 6, 40))), "curve"),
        (pl.Series(rng.normal(size=(30, 4))), "vector"),
    ],
)
def test_kinds_are_guessed(values, wanted):
    assert kind(values) == wanted


def test_a_guess_can_be_overridden():
    X = {"shop": [3, 1, 3], "tags": ["a; b", "b", ""], "id": ["p", "q", "r"], "n": [1, 2, 3]}
    table = read_table(X, {"shop": "category", "tags": "set", "id": Gaussian(), "n": "ignored"})
    assert table.column("shop").levels == (1, 3)
    assert table.column("tags").values.tolist() == [{"a", "b"}, {"b"}, None]
    assert table.column("id").values.tolist() == X["id"]
    assert table.shape == (3, 3)
    for kinds, message in ({"shops": "text"}, "'shops'"), ({"shop": "label"}, "'category'"):
        with pytest.raises(ValueError, match=message):
            read_table(X, kinds)


def test_molecules():
    Chem = pytest.importorskip("rdkit.Chem")
    assert kind([*SMILES, None, "n/a"]) == kind([*map(Chem.MolFromSmiles, SMILES)]) == "molecule"
    with pytest.raises(ValueError, match="'aspirin' in row 7"):
        column([*SMILES, "aspirin"])


def test_smiles_without_rdkit_name_the_extra(monkeypatch):
    for module in "rdkit", "rdkit.Chem", "rdkit.rdBase":
        monkeypatch.setitem(sys.modules, module, None)
    assert kind(["CO", "NO", "N"]) == "category"
    with pytest.raises(ImportError, match=r"'x'.*\[chem\]"):
        column(SMILES)


def test_equal_molecules_are_one_candidate_and_keep_their_names():
    Chem = pytest.importorskip("rdkit.Chem")
    from kernelthesis.chem import Morgan

    y = [Chem.MolFromSmiles(f"{smiles} name{i}") for i, smiles in enumerate(SMILES[:3])]
    y += [Chem.Mol(molecule) for molecule in y * 4]
    X = np.arange(15)[:, None] % 3
    for outputs in y, pd.Series(y):
        model = pickle.loads(pickle.dumps(kt.IOKR(output_kernel=Morgan()).fit(X, outputs)))
        assert len(model.candidates_) == 3
        assert [m.GetProp("_Name") for m in model.predict(X[:3])] == ["name0", "name1", "name2"]


def test_one_long_cell_takes_no_more_memory_than_itself():
    text = [*(f"word {i % 50} and more" for i in range(5000)), "a " * 25_000]
    tracemalloc.start()
    read_table([[cell, 1.5] for cell in text])
    with pytest.raises(ValueError, match="row 5000") as error:
        read_numbers([*map(str, range(5000)), text[-1]], "y")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 50e6  # an array of fixed-width strings would take 1 GB
    assert len(str(error.value)) < 300


def test_the_design_matrix_agrees_with_pandas():
    X = pd.DataFrame({"size": [3.0, 1, 2, 5], "town": ["York", "Leeds", "Hull", "York"]})
    table = read_table(X)
    for all_levels in False, True:
        wanted = pd.get_dummies(X, prefix_sep="=", drop_first=not all_levels, dtype=float)
        design = Design.fit(table, all_levels=all_levels)
        assert design.names == tuple(wanted)
        assert_array_equal(design.matrix(table), wanted)


def test_names_stay_text_in_plots():
    X = pd.DataFrame(rng.normal(size=(30, 2)), columns=["cost_$_in_$", "b"])
    ax = Figure().subplots()
    ax.set_title(r"$\alpha$")
    plot_importances(DecisionTreeRegressor().fit(X, X["b"]), ax=ax)
    styled(lambda ax: ax.set_xscale("log") or ax)(ax=ax)
    ax.figure.draw_without_rendering()
    assert "cost_$_in_$" in [label.get_text() for label in ax.get_yticklabels()]
    assert ax.title.get_parse_math() and ax.get_xticklabels()[0].get_parse_math()


def test_reading_imports_no_frame_library():
    script = (
        "import sys; sys.modules.update(pandas=None, polars=None, pyarrow=None)\n"
        "from kernelthesis.data.table import read_table\n"
        "print(read_table({'day': ['28 Jan 2023', '1 Feb 2023']}).schema.kinds)"
    )
    assert "time" in subprocess.check_output([sys.executable, "-c", script], text=True)


def test_spaces_around_a_header_do_not_count():
    schema = read_table({"price": [1.0, 2.0], " size": [3.0, 4.0]}).schema
    new = schema.read({"size": [7.0], " price ": [8.0]})
    assert [column.values[0] for column in new.columns] == [8, 7]
    exact_wins = schema.read({"price": [1.0], "price ": [2.0], " size": [3.0]})
    assert exact_wins.column("price").values == [1]
