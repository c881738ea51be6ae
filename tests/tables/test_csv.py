"""A CSV as people save it gives the clean file's baseline, or an error that names the line."""

import unicodedata

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from stream_psi import Baseline, InputError
from stream_psi.data.batch import parse_numbers, to_list
from stream_psi.data.value_parser import ValueParser
from stream_psi.tables import open_table
from stream_psi.tables.csv import reader
from stream_psi.tables.csv.cell_parser import CellParser
from tests.tables.sample import (
    BASELINE,
    BODY,
    FRAME,
    HEADER,
    RANDOM,
    TEXT,
    assert_matches_frame,
    format_csv,
    read_values,
)


def format_amounts(format_amount, **options):
    return format_csv(
        FRAME.assign(amount=FRAME["amount"].map(format_amount, na_action="ignore")), **options
    )


VARIANTS = {
    "clean": TEXT,
    "tabs": format_csv(sep="\t"),
    "bars": format_csv(sep="|"),
    "semicolons and decimal commas": format_csv(sep=";", decimal=","),
    "quoted decimal commas": format_csv(decimal=","),
    "byte-order mark and CRLF": "\ufeff" + TEXT.replace("\n", "\r\n"),
    "old Mac line ends": TEXT.replace("\n", "\r"),
    "a title": "Export of 3 May, 2024\n\n" + TEXT,
    "a padded title after a byte-order mark": "\ufeffÜbersicht;;;;\n;;;;\n"
    + format_csv(sep=";", decimal=","),
    "a title as wide as the header, set apart": "Sales,North,Lab,Draft,Internal\n\n" + TEXT,
    "a title as wide as the header, with a date": "Sales,North,2024-05-03,Draft,Internal\n" + TEXT,
    "export details": "Rows,400\nSource,lab\n" + TEXT,
    "a comment as wide as the header": "# made by, and for, the lab, in May, 2024\n" + TEXT,
    "many empty columns": TEXT.replace("\n", ",,,,,,,\n").replace("True,,,", "True,see,above,", 1),
    "a separator line": "sep=;\n" + format_csv(sep=";"),
    "group names": "Money,Place,,Other,\n" + TEXT,
    "units": f"{HEADER}\nEUR,,,%,\n{BODY}",
    "empty rows": TEXT.replace("\n", "\n,,,,\n\n  \n", 3) + ",,,,\n" * 200,
    "a total": TEXT + "600000.5,Total,,,\n",
    "a code fence": f"```csv\n{TEXT}```\n",
    "NA": format_csv(na_rep="NA"),
    "a database's null": format_csv(sep="\t", na_rep="\\N"),
    "an index": format_csv(index=True),
    "an index saved twice": format_csv(FRAME.reset_index(names="Unnamed: 0"), index=True),
    "R's row names": format_csv(index=True, index_label=False),
    "a separator after every line": TEXT.replace("\n", ",\n"),
    "a separator after every row": HEADER + "\n" + BODY.replace("\n", ",\n"),
    "a separator after the header": f"{HEADER},\n{BODY}",
    "quotes everywhere": format_csv(quoting=1),
    "spaces around cells": format_csv(sep="\t").replace("\t", " \t "),
    "separate accents": unicodedata.normalize("NFD", TEXT),
    "thousands commas": format_amounts("{:,.2f}".format),
    "thousands points": format_amounts(
        lambda x: f"{x:_.2f}".replace(".", ",").replace("_", "."), sep=";", decimal=","
    ),
    "thousands spaces": format_amounts(
        lambda x: f"{x:_.2f}".replace(".", ",").replace("_", "\xa0"), sep=";", decimal=","
    ),
    "brackets for negatives": format_amounts(lambda x: f"({-x})" if x < 0 else str(x)),
    "a minus sign": format_amounts(lambda x: str(x).replace("-", "−")),
    "spaces as delimiters": format_csv(sep=" ", na_rep="NA"),
    "aligned columns": format_csv(
        FRAME.replace("Paris, TX", '"Paris, TX"'), sep="\t", na_rep="NA", quoting=3
    )
    .replace("\t", "   ")
    .replace("\n", " \n  "),
    "a space before quotes": format_csv(sep="\t", quoting=1).replace("\t", ", "),
    "concatenated files": format_csv(FRAME[:150]) + format_csv(FRAME[150:]),
    "percent signs": format_amounts("{}%".format),
    "percent signs after decimal commas": format_amounts(
        lambda x: f"{x} %".replace(".", ","), sep=";", decimal=","
    ),
    "exponents": format_amounts("{:.6E}".format),
}


@pytest.mark.parametrize("block_size", [2**21, 2**10], ids=["whole", "in blocks"])
@pytest.mark.parametrize("variant", VARIANTS)
def test_variant_matches_clean_file(write_file, monkeypatch, variant, block_size):
    monkeypatch.setattr(reader, "_BLOCK_BYTES", block_size)
    monkeypatch.setattr(reader, "_MAX_BATCH_BLOCKS", 2)
    assert_matches_frame(write_file(VARIANTS[variant]))


def test_header_ignores_case_and_spaces(write_file):
    path = write_file(HEADER.upper().replace(",", " , ") + "\n" + BODY)
    assert BASELINE.compare(path) == BASELINE.compare(FRAME)
    assert Baseline.fit(path, list(FRAME)) == BASELINE


@pytest.mark.parametrize("index", [False, True])
@pytest.mark.parametrize(
    "names",
    [
        ["a", 1.0, "b"],
        [0, 1, 2],
        [0],
        [2010, 2015, 2020],
        [2021, 2020, 2019],
        ["mean", 0.5, 0.9],
        ["age", -1, 1],
    ],
    ids=str,
)
def test_numeric_header(write_file, names, index):
    frame = pd.DataFrame(np.random.default_rng(0).normal(size=(50, len(names))), columns=names)
    assert (
        Baseline.fit(write_file(format_csv(frame, index=index))).frozen
        == Baseline.fit(frame).frozen
    )


@pytest.mark.parametrize("options", [{}, {"index_label": False}], ids=["pandas", "R"])
@pytest.mark.parametrize(
    "last", [["x", "y"] * 20, [None, 1, 2, 3] * 10], ids=["words", "numbers after a gap"]
)
def test_first_row_beside_unnamed_index(write_file, options, last):
    frame = pd.DataFrame(
        {"colour": ["red", "blue"] * 20, "last": last}, index=[f"car {n}" for n in range(40)]
    )
    assert (
        Baseline.fit(write_file(format_csv(frame, index=True, na_rep="NA", **options))).frozen
        == Baseline.fit(frame).frozen
    )


def test_long_multiline_cell(write_file):
    frame = pd.DataFrame({"x": ["1", "2", "ERR", "4"], "text": ["a", "b,\n" * 50_000, "a", "a"]})
    assert Baseline.fit(write_file(format_csv(frame))).frozen == Baseline.fit(frame).frozen


def test_natural_column_types(write_file):
    path = write_file(
        "n,x,code,long,flag,odd\n1,1.5,01,12345678901234567890,True,7\n2,NA,02,1,false,x\n"
    )
    values = {name: read_values(path, name) for name in open_table(path).column_names}
    assert (values["n"][0].dtype.kind, values["x"][0], values["code"]) == ("i", 1.5, ["01", "02"])
    assert (values["long"], values["flag"], values["odd"]) == (
        ["12345678901234567890", 1],
        [True, False],
        [7, "x"],
    )


def test_invalid_cell_is_located(write_file, monkeypatch, caplog):
    monkeypatch.setattr(reader, "_BLOCK_BYTES", 2**10)
    monkeypatch.setattr(reader, "_MAX_BATCH_BLOCKS", 2)
    path = write_file("Title\n\n" + TEXT + '\n,,,,\nERR,"two\nlines",1,1.5,True\n')
    feature = Baseline.fit(path).features["amount"]
    assert (feature.edges, feature.counts[-1]) == (
        BASELINE.features["amount"].edges,
        FRAME["amount"].isna().sum() + 1,
    )
    BASELINE.compare(path)
    assert caplog.text.count("such as 'ERR' at line 406") == 2


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("x\n1,5\n2,25\n3\n", [1.5, 2.25, 3]),
        ("x\n1\n\n2\n\n3\n", [1, np.nan, 2, np.nan, 3]),
        ('x\n1\n""\n2\n""\n', [1, np.nan, 2, np.nan]),
        ("x\n1\n2\n\n\n", [1, 2]),
        ("x,y\n1,\n,\n,2\n", [1, np.nan, np.nan]),
        ("x,y\n" + "1,2\n,\n" * 20, [1, np.nan] * 20),
        ("x;y\n1.234;0,5\n12;1\n", [1234, 12]),
        ("x;y\n1.234;0.5\n12;1\n", [1.234, 12]),
        ('x,y\n"1,234",0.5\n12,1\n', [1234, 12]),
        ('x,y\n"1,234",a\n"1,234,567",b\n', [1234, 1234567]),
        ("x;y\n1.234;a\n1.234.567;b\n", [1234, 1234567]),
        ("x,y\n1.234,a\n", [1.234]),
        ('x,y\n1.234,"1,5"\n2.345,"2,5"\n3.456,1\nERR,1\n', [1.234, 2.345, 3.456, np.nan]),
        ("x,2019,2020\n1,2,3\n", [1]),
        ("x,y\nERR,a\n2,b\n3,c\n4,a\n", [np.nan, 2, 3, 4]),
        ("x,y\n1,2", [1]),
        ("x;y\n" + "?;1\n" * 100 + "1,5;1\n", [np.nan] * 100 + [1.5]),
        ("x,y\n", []),
        ("x score\n34 674\n", [34]),
        ("score x\n34 674\n51 702\n", [674, 702]),
        ("x\n34 674\n51 702\n", [34674, 51702]),
        ("x,y\n3,mean\n5,max\n4,sum\n", [3, 5, 4]),
        ("x,y\n3,mean\n5,max\n8,sum\n", [3, 5]),
        ("x,y\n3,a\n5,b\n,Total\n", [3, 5]),
        ("x,y\n" + "3,mean\n5,max\n" * 20 + "6,sum\n", [3, 5] * 20 + [6]),
    ],
)
def test_small_files(write_file, text, expected):
    np.testing.assert_array_equal(
        parse_numbers(read_values(write_file(text), "x", "number"), ValueParser())[0], expected
    )


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("t.csv", "x;y\n12;a\n1,234;b\n", r"column 'x', line 3: '1,234' is ambiguous"),
        ("t.csv", "x;y\n12;a\n1.234;b\n", r"column 'x', line 3: '1.234' is ambiguous"),
        ("t.csv", TEXT + "1,2\n" + BODY, "line 402: the header has 5 cells and this row has 2"),
        ("t.csv", "a,b,c\n1,2\n3,4\n5,6,7\n", "line 2: the header has 3 cells and this row has 2"),
        ("t.csv", "a,b\n1,2\n3,4,5\n6,7\n", "line 3: the header has 2 cells and this row has 3"),
        (
            "t.csv",
            TEXT + '1,a,1,1,"True\n' + "1,a,1,1,True\n" * 9,
            "line 402: a quote is not closed",
        ),
        (
            "t.csv",
            "Sales,North,Lab,Draft,Internal\n" + TEXT,
            "lines 1 and 2 could each be the header",
        ),
        ("t.csv", BODY, "line 1: these are values; add a header"),
        ("t.csv", "Oslo,3,a\n" + "Bern,4,b\nOslo,5,a\n" * 9, "line 1: these are values"),
        ("t.csv", "red,yes\nblue,no\nred,no\n", "line 1: these are values"),
        ("t.csv", "red,yes\n" + "blue,no\nred,yes\n" * 9, "line 1: these are values"),
        ("t.txt", "a b\n1 2\n3 4\n5\n6 7\n", "line 4: the header has 2 cells and this row has 1"),
        ("t.jsonl", '{"a":' * 900 + "1" + "}" * 900, "line 1: not valid JSON .recursion limit"),
        ("t.csv", "3\n4\n5\n", "line 1: these are values"),
        (
            "t.tsv",
            'n\ttitle\tx\n1\ta\t1\n2\t"Big\t1\n3\tb\t1\n4\t5" disk\t1\n5\tc\t1\n',
            "line 3: a quote is not closed",
        ),
        ("t.json", FRAME.to_json(), "is one JSON document"),
        ("t.csv", "x,x\n1,2\n", "two columns named 'x'"),
        ("t.csv", format_amounts("{} kg".format), "'amount' holds numbers with a unit.*line 2"),
        ("t.csv", TEXT.encode("utf-16"), "not UTF-8"),
        ("t.csv", (TEXT * 100).encode() + "1,é,1,1,1\n".encode("latin-1"), "not UTF-8"),
        ("t.csv", "", "is empty"),
        ("t.csv", HEADER, "has no rows"),
        ("t.xlsx", "PK", "save it as CSV"),
        ("t.parquet", "PAR1 and no more", "cannot be read"),
        ("t.jsonl", '{"a": 1}\n\n{"a": }\n', "line 3: not valid JSON"),
        ("t.json", '[{"a": 1}]', "line 1: a JSON array"),
    ],
    ids=lambda given: given[:30] if isinstance(given, str) else "bytes",
)
def test_malformed_file_raises(write_file, name, content, message):
    with pytest.raises(InputError, match=message):
        Baseline.fit(write_file(content, name))


def test_timedeltas_match_frame(write_file, tmp_path):
    frame = pd.DataFrame({"wait": pd.to_timedelta([None, *RANDOM.normal(0, 9e4, 99).round()], "s")})
    frame.to_json(tmp_path / "t.jsonl", orient="records", lines=True, date_format="iso")
    expected = Baseline.fit({"wait": frame["wait"].dt.total_seconds()})
    for table in (write_file(format_csv(frame)), tmp_path / "t.jsonl", frame.astype(object), frame):
        assert Baseline.fit(table) == expected


def test_one_column_of_names_is_not_split(write_file):
    assert open_table(write_file("full name\nA Smith\nB Jones\n")).column_names == ("full name",)


@settings(derandomize=True, max_examples=200, deadline=None)
@given(st.lists(st.from_regex(r"-?[019]{0,3}(0{14})?\.?[05]{0,2}", fullmatch=True), max_size=3))
def test_cells_keep_their_level(cells):
    """A cell may be converted to a number only if that is the same level as its text."""
    array = pa.array(["skipped", *(cell or None for cell in cells)])[1:]
    parser = CellParser(pa.record_batch({"x": pa.array(["1.5"])}), ",", None)
    parse_level = ValueParser().parse_level
    column = parser.parse(array, 0, "any", 0)
    assert list(map(parse_level, to_list(column))) == list(map(parse_level, cells))
