"""The table reader gives the same result for every dialect, or an error with the location."""

import zipfile
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from cvperceptron.cli.patterns import read_pattern_rows
from cvperceptron.files import classes, csv_reader, tables
from cvperceptron.files.writing import write_table

FEATURES = [[1.5, -2.0], [0.25, 30.0], [-4.0, 0.5], [2.0, 1000.125], [7.0, 0.0], [3.5, 1.0]]
LABELS = ["cat", "dog", "cat", "dog", "dog", "cat"]
SIGNS = [-1, 1, -1, 1, 1, -1]
NAMES = ("mass", "height")
FRAME = pd.DataFrame(FEATURES, columns=NAMES).assign(kind=LABELS)
CLEAN_CSV = FRAME.to_csv(index=False)
DATA_ROWS = CLEAN_CSV.partition("\n")[2]


def write_file(content, name="data.csv"):
    Path(name).write_bytes(content.encode() if isinstance(content, str) else content)
    return name


def write_workbook(**sheets):
    workbook = openpyxl.Workbook()
    workbook.remove(workbook.active)
    for title, lines in sheets.items():
        sheet = workbook.create_sheet(title)
        for line in lines:
            sheet.append(line)
    workbook.save("data.xlsx")
    return "data.xlsx"


EQUIVALENT_FILES = {
    "clean": CLEAN_CSV,
    "tabs": CLEAN_CSV.replace(",", "\t"),
    "spaces": CLEAN_CSV.replace(",", "   "),
    "semicolons": CLEAN_CSV.replace(",", ";"),
    "decimal commas": FRAME.to_csv(index=False, sep=";", decimal=","),
    "decimal commas in tabs": FRAME.to_csv(index=False, sep="\t", decimal=","),
    "decimal commas in spaces": FRAME.to_csv(index=False, sep=" ", decimal=","),
    "decimal commas in quotes": FRAME.to_csv(index=False, decimal=","),
    "byte-order mark": CLEAN_CSV.encode("utf-8-sig"),
    "Excel Unicode text": CLEAN_CSV.replace(",", "\t").encode("utf-16"),
    "CRLF": CLEAN_CSV.replace("\n", "\r\n"),
    "CR": CLEAN_CSV.replace("\n", "\r"),
    "blank rows": "\n" + CLEAN_CSV.replace("\n", "\n \n,,\n"),
    "title": "Pets\n" + CLEAN_CSV,
    "padded title": "Pets of 2024,,\n,,\n" + CLEAN_CSV,
    "title with a number": "Pets, 2024\n" + CLEAN_CSV,
    "title over spaces": "Run 5 of the pets\n" + CLEAN_CSV.replace(",", " "),
    "title over semicolons": "Pets, 2024\n" + FRAME.to_csv(index=False, sep=";", decimal=","),
    "separator line": "sep=;\n" + CLEAN_CSV.replace(",", ";"),
    "comments": "# by me\n" + CLEAN_CSV + "# 6 rows\n",
    "savetxt's header": "# " + CLEAN_CSV.replace(",", " "),
    "savetxt's header with commas": "# " + CLEAN_CSV,
    "index": FRAME.to_csv(),
    "shuffled index": FRAME.set_axis([9, 3, 4, 1, 0, 7]).to_csv(),
    "index of names": FRAME.set_axis(list("uvwxyz")).to_csv(),
    "index saved twice": FRAME.reset_index(names="Unnamed: 0").to_csv(),
    "id": FRAME.to_csv(index_label="ID"),
    "padding": CLEAN_CSV.replace(",", " , "),
    "quotes": FRAME.to_csv(index=False, quoting=1),
    "trailing separator": CLEAN_CSV.replace("\n", ",\n"),
    "index of times": FRAME.set_axis(np.linspace(0, 9.9, 6)).to_csv(),
    "index of two levels": FRAME.set_axis([[0.5] * 6, list("uuuvvv")]).to_csv(),
    "units": "mass,height,kind\nkg,(cm),\n" + DATA_ROWS,
    "settings": "Model,DSO 5\nRate,1e9\nPoints,6,\n" + CLEAN_CSV,
    "many settings": "".join(f"Key{i},{i}\n" for i in range(80)) + CLEAN_CSV,
    "minus sign": CLEAN_CSV.replace("-", "−"),
}


@pytest.mark.parametrize("content", EQUIVALENT_FILES.values(), ids=EQUIVALENT_FILES)
def test_read_labelled_is_invariant_to_dialect(content):
    table = tables.read_labelled(write_file(content))
    assert table.features.tolist() == FEATURES
    assert (table.labels.tolist(), table.to_signs().tolist()) == (LABELS, SIGNS)
    assert (table.feature_names, table.label_name) == (NAMES, "kind")


@pytest.mark.parametrize("preamble", ["", "Pets\n", "# a note\n"])
def test_read_labelled_keeps_first_row_without_header(preamble):
    table = tables.read_labelled(write_file(preamble + DATA_ROWS))
    assert (table.features.tolist(), table.feature_names) == (FEATURES, None)


def test_read_reports_skipped_rows_and_columns():
    notes = tables.read(write_file("Pets\n" + FRAME.to_csv() + "# end\n")).notes
    assert [word in " ".join(notes) for word in ("title", "index", "comments")] == [True] * 3
    assert tables.read(write_file(CLEAN_CSV)).notes == ()


@pytest.mark.parametrize(
    "pair", [("-1", "+1"), ("0", "1"), ("0.0", "1.0"), ("False", "True"), ("no", "Yes"), ("1", "2")]
)
def test_to_signs_accepts_binary_label_spellings(pair):
    text = CLEAN_CSV.replace("cat", pair[0]).replace("dog", pair[1])
    assert tables.read_labelled(write_file(text)).to_signs().tolist() == SIGNS


@pytest.mark.parametrize(
    "pair",
    [("01", "1"), ("007", "12"), ("K", "Na"), ("EU", "NA"), ("AA", "Aa"), ("AaBb", "AABB"), "+-"],
)
@pytest.mark.parametrize("options", [{}, {"label": "kind"}, {"ignore": ["mass"]}])
def test_read_labelled_preserves_label_spelling(pair, options):
    labels = [pair[1]] * 300 + [pair[0]] * 300  # the first lines show only one of them
    frame = pd.DataFrame({"height": np.arange(600) / 7, "kind": labels, "mass": 0.5})
    frame = frame if options else frame.drop(columns="mass")
    frame.to_csv("data.csv", index=False)
    assert tables.read_labelled("data.csv", **options).labels.tolist() == labels


@pytest.mark.parametrize("mark", ["#NULL!", "#SPILL!", "#N/A", "None", "-", "NA", "?", "nan", ""])
@pytest.mark.parametrize("pair", [("cat", "dog"), ("FALSE", "TRUE"), ("NO", "YES"), ("0", "1")])
def test_read_labelled_rejects_missing_label_without_prepare(mark, pair):
    text = (CLEAN_CSV + f"1,2,{mark}\n" * 2).replace("cat", pair[0]).replace("dog", pair[1])
    with pytest.raises(ValueError, match=r"row 8, column 3.*the label is missing"):
        tables.read_labelled(write_file(text))


def test_read_matrix_accepts_consistent_three_decimals():
    assert tables.read_matrix(write_file("9.500\t1\n1.250\t0\n")).tolist() == [[9.5, 1], [1.25, 0]]
    assert tables.read_matrix(write_file("950\t0.5\n1.250\t0\n")).tolist() == [
        [950, 0.5],
        [1.25, 0],
    ]


@pytest.mark.parametrize("index", [np.linspace(0, 9.9, 6), pd.date_range("2024", periods=6)])
@pytest.mark.parametrize("frame", [FRAME, FRAME.set_axis([0, 1, 2], axis=1)])
def test_read_labelled_drops_unnamed_index(index, frame):
    frame.set_axis(index).to_csv("data.csv")
    frame.set_axis(index).to_excel("data.xlsx")
    for path in ("data.csv", "data.xlsx"):
        assert tables.read_labelled(path).features.tolist() == FEATURES


SETTINGS = "Model,DSO 5\nSample Interval,1e-09\nRecord Length,3\nProbe,10\nCoupling,DC\n"


@pytest.mark.parametrize(
    ("preamble", "end"),
    [
        (SETTINGS + "TIME,CH1\n", "\n"),
        (SETTINGS + "TIME,CH1\ns,V\n", "\n"),
        (SETTINGS + "\nTIME,CH1\n(ms),(mV)\n\n", "\n"),
        (SETTINGS + "TIME,CH1,\nSecond,Volt,\n", ",\n"),
        ("TIME,CH1,Start,Increment,\nSequence,VOLT,-6e-3,1e-6\n", ",\n"),
    ],
)
def test_read_parses_oscilloscope_preamble(preamble, end):
    sheet = tables.read(write_file(preamble + end.join(["-1e-9,0.25", "0,-0.5", "1e-9,2", ""])))
    assert sheet.header == ("TIME", "CH1")
    assert sheet.get_numbers().tolist() == [[-1e-9, 0.25], [0, -0.5], [1e-9, 2]]


def test_read_labelled_accepts_header_equal_to_class():
    assert (
        tables.read_labelled(write_file(CLEAN_CSV.replace("kind", "dog"))).labels.tolist() == LABELS
    )


def test_read_ignores_spaces_inside_text_cells():
    sheet = tables.read(write_file("size,kind\nSize 2 wide,a\nSize 3 wide,b\n"))
    assert (sheet.header, sheet.get_cell(1, 0)) == (("size", "kind"), "Size 3 wide")


def test_read_regression_detects_header_of_years():
    path = write_file("site,2019,2020\n" + "north,1.5,2\nsouth,2.5,3\n" * 10)
    table = tables.read_regression(path, prepare=True)
    assert (table.feature_names, table.target_names) == (("site=south", "2019"), ("2020",))
    assert table.targets[:, 0].tolist() == [2, 3] * 10


def test_read_labelled_rejects_repeated_header():
    with pytest.raises(ValueError, match="'mass' is not a finite number"):
        tables.read_labelled(write_file(CLEAN_CSV + CLEAN_CSV))


def test_to_signs_handles_one_class_and_rejects_three():
    assert tables.read_labelled(write_file("2,0\n5,0\n")).to_signs().tolist() == [-1, -1]
    with pytest.raises(ValueError, match="got '0', '1', '2'"):
        tables.read_labelled(write_file("2,0\n5,1\n4,2\n")).to_signs()


def test_read_labelled_detects_pandas_default_header():
    frame = pd.DataFrame(FEATURES).assign(y=SIGNS)
    for text in (
        frame.to_csv(index=False),
        frame.to_csv(),
        frame.set_axis([0, 1, 2], axis=1).to_csv(),
    ):
        table = tables.read_labelled(write_file(text))
        assert (table.features.tolist(), table.labels.tolist()) == (FEATURES, SIGNS)


def test_read_keeps_first_row_of_small_integers():
    assert tables.read_matrix(write_file("0,1,1\n0,0,0\n1,0,1\n")).shape == (3, 3)
    assert tables.read_labelled(write_file("0,1,a\n0,0,b\n1,0,a\n")).features.shape == (3, 2)


INVALID_FILES = {
    "empty cell": (CLEAN_CSV.replace("0.25", ""), r"row 3, column 1 \(mass\): the cell is empty"),
    "text": (CLEAN_CSV.replace("30.0", "tall"), r"row 3, column 2 \(height\): 'tall' is not"),
    "infinity": (CLEAN_CSV.replace("30.0", "1e999"), "row 3, column 2.*not a finite"),
    "underscore": (CLEAN_CSV.replace("30.0", "3_0"), "row 3, column 2.*'3_0'"),
    "rows count blanks": ("\n\n" + CLEAN_CSV.replace("30.0", "nan"), "row 5, column 2"),
    "short row": (CLEAN_CSV.replace("0.25,", ""), "row 3, column 3: the row has 2 cells"),
    "long row": (CLEAN_CSV.replace("0.25", "0,25"), "row 3, column 4: the row has 4 cells"),
    "short first row": (DATA_ROWS.replace("1.5,", ""), "row 1, column 3"),
    "text in the first row": (DATA_ROWS.replace("1.5", "x"), "row 1, column 1: 'x'"),
    "missing first row": (
        DATA_ROWS.replace("1.5,-2.0", "NA,NA"),
        "row 1, column 1: .*missing value",
    ),
    "short header": ("mass,height\n" + DATA_ROWS, "row 1: the header has 2 names"),
    "two headers": (
        "mass,height,kind\nof it,to here,\n" + DATA_ROWS,
        "rows 1 and 2 both look like the header",
    ),
    "missing label": (CLEAN_CSV.replace("30.0,dog", "30.0,N/A"), "row 3, column 3.*is missing"),
    "label case": (
        CLEAN_CSV.replace("30.0,dog", "30.0,Dog"),
        "row 3, column 3.*'Dog' is spelt 'dog'",
    ),
    "number label": (CLEAN_CSV.replace("30.0,dog", "30.0,1"), "row 3, column 3.*is a number, but"),
    "fraction label": ("a,b\n1,0\n2,0.5\n", "row 3, column 2.*not a class label"),
    "total": (CLEAN_CSV + "10.25,1029.6,Total\n", "row 8, column 3.*summary"),
    "both marks": ("a;b\n1,5;1\n2.5;0\n", "commas .row 2, column 1.*points .row 3, column 1"),
    "thousands": ("a\tb\n1,250\t1\n300\t0\n", "row 2, column 1: '1,250' may have"),
    "thousands points in tabs": (
        "a\tb\n950\t1\n1.250\t0\n2.100\t1\n",
        "row 3, column 1: '1.250' may",
    ),
    "thousands beside dates": ("d\ta\n1.2.2024\t950\n2.2.2024\t1.250\n", "'1.250' may have"),
    "total in the index": (FRAME.to_csv() + "Total,10.25,1029.6,cat\n", "row 8, column 1.*summary"),
    "short row that ends in a gap": ("a,b,c\n1,2,\n3,4\n5,6,7\n", "row 3, column 3: the row has 2"),
    "thousands points": ("a;b\n1.250;1\n300;0\n", "row 2, column 1: '1.250' may have"),
    "nameless index": (FRAME.to_csv(header=False), "row 1, column 1: this column counts the rows"),
    "numbered header": ("0,1,2\n.5,.2,1\n.1,.3,0\n", "row 1: '0', '1', '2' may be data"),
    "numbers beside a unique label": (
        "3,2.5,kind\n" + DATA_ROWS * 3,
        "row 1, column 3.*data or a header",
    ),
    "same name": (CLEAN_CSV.replace("height", "mass"), "columns 1 and 2 are both called"),
    "open quote": (CLEAN_CSV.replace("30.0,dog", '30.0,"dog'), "row 3: a quotation mark"),
    "text column": ("a,b,c\nx,1,0\ny,2,1\n", "column 1 .a.*name it as the label"),
    "one column": ("1\n0\n", "needs a column of features"),
    "no rows": ("mass,kind\n", "no rows of data"),
    "empty": ("", "holds no table"),
    "Latin-1": (CLEAN_CSV.replace("mass", "maß").encode("latin-1"), "not UTF-8"),
}


@pytest.mark.parametrize(("content", "message"), INVALID_FILES.values(), ids=INVALID_FILES)
def test_read_labelled_errors_name_row_and_column(content, message):
    with pytest.raises(ValueError, match=message):
        tables.read_labelled(write_file(content))


@pytest.mark.parametrize("separator", [",", ";", "\t", " "])
@pytest.mark.parametrize("irregular_row", ["", "\n", "# note\n", '7,1,"two\nlines"\n'])
def test_read_is_invariant_to_block_boundaries(monkeypatch, separator, irregular_row):
    monkeypatch.setattr(csv_reader, "BLOCK_CHARACTERS", 40)
    lines = (DATA_ROWS * 50 + irregular_row + DATA_ROWS).replace(",", separator)
    sheet = tables.read(write_file(lines.replace("\n", "\r\n")))
    assert (
        sheet.get_numbers([0, 1]).tolist()
        == FEATURES * 50 + [[7, 1]] * ("two" in irregular_row) + FEATURES
    )
    assert classes.parse_labels(sheet, 2)[0].tolist()[-6:] == LABELS
    assert sheet.row_numbers[-1] == lines.count("\n")


def test_read_rejects_ambiguous_thousands_after_head(monkeypatch):
    monkeypatch.setattr(csv_reader, "BLOCK_CHARACTERS", 400)
    text = "a\tb\n" + "2.100\t1\n" * 2000
    assert tables.read_matrix(write_file(text)).tolist() == [[2.1, 1]] * 2000
    for last in ("950\t1\n", "2.100\t1.250\n"):
        with pytest.raises(ValueError, match="may have a decimal mark"):
            tables.read(write_file(text + last))


@given(
    st.lists(st.sampled_from(["1,a,2", '3,"b,c",', ",,", "", "# 1,2,3", ",,4", "5,NA,NA", "6,d"]))
)
def test_read_distinguishes_missing_cells_from_blank_and_short_rows(lines):
    lines = ["x,kind,y", *["7,e,8"] * 12, *lines]
    if "6,d" in lines[:16]:
        with pytest.raises(ValueError, match=r"row \d+"):
            tables.read(write_file("\n".join(lines)))
    elif "6,d" not in lines:
        expected_rows = [
            i for i, line in enumerate(lines, 1) if line.strip(",") and line[0] not in "#x"
        ]
        assert list(tables.read(write_file("\n".join(lines))).row_numbers) == expected_rows


@pytest.mark.parametrize("separator", ",;\t")
@pytest.mark.parametrize("first_cell", ["2", "a", "True", ""])
def test_read_rejects_short_row_after_quoted_separator(separator, first_cell):
    text = "k,x,y\n" + f"{first_cell},1.5,3\n" * 300 + '"b,c",1,2\n4,5\n'
    with pytest.raises(ValueError, match="row 303, column 3: the row has 2 cells"):
        tables.read(write_file(text.replace(",", separator)))


def test_read_rejects_second_decimal_mark_after_head():
    text = (DATA_ROWS * 100).replace(",", ";").replace(".", ",").replace("cat", "cat, grey")
    table = tables.read_labelled(write_file(text))
    assert (table.features.tolist(), table.labels[-1]) == (FEATURES * 100, "cat, grey")
    with pytest.raises(ValueError, match=r"points .row 601, column 1: '1.250'"):
        tables.read(write_file(text + "1.250;1;dog\n"))


def test_read_matrix_locates_invalid_cell_after_head():
    lines = [f"{i / 7},{i % 5},{i % 2}" for i in range(1, 20_000)]
    assert len(tables.read_matrix(write_file("\n".join(lines)))) == len(lines)
    lines[15_000] = "0.5,?,1"
    with pytest.raises(ValueError, match="row 15001, column 2"):
        tables.read_matrix(write_file("\n".join(lines)))


@given(
    arrays(
        float, st.tuples(st.integers(1, 4), st.integers(1, 5)), elements=st.floats(-1e300, 1e300)
    ),
    st.sampled_from(" ,;\t"),
    st.booleans(),
)
def test_read_matrix_round_trips_savetxt_exactly(values, separator, has_header):
    header = separator.join(f"x{j}" for j in range(values.shape[1])) * has_header
    np.savetxt("data.txt", values, delimiter=separator, header=header)
    assert np.array_equal(tables.read_matrix("data.txt"), values)


@given(st.text('01.,; \t\n\r"#-ea', max_size=40))
def test_read_labelled_parses_or_rejects_arbitrary_text(text):
    try:
        table = tables.read_labelled(write_file(text))
    except ValueError as error:
        assert "data.csv" in str(error)  # noqa: PT017
    else:
        assert np.isfinite(table.features).all()
        assert len(table.features) == len(table.labels) > 0


@pytest.mark.parametrize(
    "text",
    ["0.5,-1,2", "0.5\n-1\n2\n", "w\n0.5\n-1\n2", "0,5;-1;2", "0,5\n-1\n2", ",w\n0,0.5\n1,-1\n2,2"],
)
def test_read_vector_accepts_row_or_column(text):
    assert tables.read_vector(write_file(text)).tolist() == [0.5, -1, 2]


@pytest.mark.parametrize(
    "text", ['w\n""\n1\n2', 'w\n1\n""\n2', '""\n1\n2', "#DIV/0!\n1\n2", "w\nabout 1\n1\n2"]
)
def test_read_vector_rejects_invalid_entry(text):
    with pytest.raises(ValueError, match=r"rows? \d"):
        tables.read_vector(write_file(text))


def test_read_labelled_finds_label_column_by_name():
    path = write_file("Label,a,b\n1,-1,-1\n-1,1,1\n")
    assert tables.read_labelled(path).labels.tolist() == [1, -1]
    assert tables.read_labelled(path, ignore=["label"]).labels.tolist() == [-1, 1]


def test_read_rejects_too_many_columns():
    with pytest.raises(ValueError, match="number of columns"):
        tables.read(write_file("1," * 2_000_000))


def test_read_vector_rejects_matrix():
    with pytest.raises(ValueError, match="one row or one column"):
        tables.read_vector(write_file("0,5\n1,5\n"))


def test_select_matches_columns_by_name():
    path = write_file(
        FRAME.rename(columns={"mass": " Body_Mass"}).iloc[:, ::-1].to_csv(index=False)
    )
    sheet = tables.read(path)
    assert sheet.select(["body mass", "HEIGHT"], 2).tolist() == FEATURES
    with pytest.raises(ValueError, match="no column 'age'; its columns are 'kind'"):
        sheet.select(["age", "height"], 2)
    assert tables.read_labelled(path, label="Kind", ignore=["height"]).feature_names == (
        "Body_Mass",
    )
    data = tables.read_regression(path, targets=["height"], ignore=["kind"])
    assert np.hstack([data.features, data.targets]).tolist() == FEATURES


def test_select_matches_columns_by_position():
    sheet = tables.read(write_file(DATA_ROWS))
    assert sheet.select(NAMES, 2, ignore=sheet.find_columns(["3"])).tolist() == FEATURES
    with pytest.raises(ValueError, match="3 columns of inputs and the model takes 2"):
        sheet.select(NAMES, 2)


def test_read_selects_worksheet_with_numbers():
    lines = [[*NAMES, "kind"], *FRAME.to_numpy().tolist()]
    offset = [["Pets"], [], *([None, *line] for line in lines)]
    for sheets in ({"a": lines}, {"notes": [["by me"]], "a": offset}):
        table = tables.read_labelled(write_workbook(**sheets))
        assert (table.features.tolist(), table.feature_names) == (FEATURES, NAMES)
    with pytest.raises(ValueError, match=r"several sheets \(a, b\)"):
        tables.read(write_workbook(a=lines, b=lines))
    with pytest.raises(ValueError, match=r"row 8, column 3.*missing"):
        tables.read_labelled(write_workbook(a=[*lines, [1, 2]]))


def test_read_labelled_accepts_numpy_files():
    np.save("a.npy", np.column_stack([FEATURES, SIGNS]))
    np.save("b.npy", FRAME.to_records(index=False, column_dtypes={"kind": "U3"}))
    np.savez("c.npz", y=LABELS, X=FEATURES)
    np.savez_compressed("d.npz", FEATURES, SIGNS)
    np.savez("e.npz", label=SIGNS, mass=FRAME.mass, height=FRAME.height)
    for path in ("a.npy", "b.npy", "c.npz", "d.npz", "e.npz"):
        table = tables.read_labelled(path)
        assert (table.features.tolist(), table.to_signs().tolist()) == (FEATURES, SIGNS)
    np.savez("f.npz", Y=FEATURES, X=np.ones((6, 3)))
    assert tables.read_regression("f.npz").targets.tolist() == FEATURES


def test_read_matrix_rejects_invalid_numpy_files():
    np.save("objects.npy", np.array([{}, 1], object))
    np.save("cube.npy", np.ones((2, 2, 2)))
    np.save("gap.npy", [[1, 2], [np.nan, 3]])
    np.savez("two.npz", a=np.eye(2), b=np.eye(2))
    write_file(Path("gap.npy").read_bytes()[:-8], "cut.npy")
    for path, message in {
        "objects.npy": "not a plain .npy",
        "cube.npy": r"shape \(2, 2, 2\)",
        "gap.npy": "row 2, column 1",
        "two.npz": "one array, or X and y",
        "cut.npy": "damaged",
        write_file(CLEAN_CSV, "text.xlsx"): "damaged",
    }.items():
        with pytest.raises(ValueError, match=message):
            tables.read_matrix(path)


def test_read_limits_uncompressed_size(monkeypatch):
    monkeypatch.setattr("cvperceptron.files.arrays.MAX_BYTES", 10_000)
    with zipfile.ZipFile("big.npz", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("a.npy", bytes(20_000))
    with pytest.raises(ValueError, match="the limit is"):
        tables.read("big.npz")


def test_write_table_escapes_formulas():
    columns = {"=name": np.array(["=1+1", "-x", "a,b", None], object), "n": np.arange(-1, 3)}
    write_table("out.csv", columns, overwrite=False)
    assert Path("out.csv").read_text("utf-8-sig").split() == [
        '"\'=name","n"',
        '"\'=1+1",-1',
        '"\'-x",0',
        '"a,b",1',
        '"",2',
    ]
    write_table("out.xlsx", columns, overwrite=False)
    sheet = openpyxl.load_workbook("out.xlsx").active
    assert [(cell.value, cell.data_type) for cell in sheet[2]] == [("=1+1", "s"), (-1, "n")]
    with pytest.raises(FileExistsError):
        write_table("out.csv", columns, overwrite=False)


@pytest.mark.parametrize("first", ["1,A,1", "1,m,1", "-,V,1"])
@pytest.mark.parametrize("extra_row_count", [0, 5])
def test_read_keeps_data_row_that_matches_units(first, extra_row_count):
    sheet = tables.read(write_file(f"n,kind,y\n{first}\n" + "2,B,0\n" * extra_row_count))
    assert list(sheet.row_numbers) == list(range(2, 3 + extra_row_count))


@pytest.mark.parametrize("units", ["kg,1,-", "-,-,-", "[kg],[-],"])
def test_read_labelled_skips_dimensionless_units(units):
    table = tables.read_labelled(write_file(f"mass,height,kind\n{units}\n{DATA_ROWS}"))
    assert (table.features.tolist(), table.feature_names) == (FEATURES, NAMES)


@pytest.mark.parametrize("word", ["Gesamt", "Итого", "all rows"])
def test_read_regression_rejects_text_at_end_of_index(word):
    frame = FRAME[list(NAMES)].copy()
    frame.loc[word] = frame.sum()
    with pytest.raises(ValueError, match=r"row 8, column 1.*summary row"):
        tables.read_regression(write_file(frame.to_csv()))


def test_read_vector_rejects_ambiguous_leading_zero():
    weights = np.random.default_rng(0).normal(size=300)
    text = pd.Series(weights).to_csv(index=False)
    with pytest.raises(ValueError, match=r"row 1: .* may be data or the names"):
        tables.read_vector(write_file(text))
    assert np.array_equal(tables.read_vector(write_file(f"w\n{text}")), [0, *weights])
    assert np.array_equal(tables.read_vector(write_file(f"w{text[1:]}")), weights)


@pytest.mark.parametrize("mark", ["", "# "])
@pytest.mark.parametrize("width", [2, 3])
def test_read_matrix_keeps_range_row_below_header(width, mark):
    rows = np.vstack([range(width), np.random.default_rng(0).normal(size=(300, width))])
    np.savetxt("data.csv", rows, "%.17g", ",", header=",".join("abc"[:width]), comments=mark)
    assert np.array_equal(tables.read_matrix("data.csv"), rows)


@pytest.mark.parametrize("width", [2, 5])
def test_read_matrix_skips_pandas_default_header(width):
    volts = np.random.default_rng(0).normal(size=(300, width))
    assert np.array_equal(
        tables.read_matrix(write_file(pd.DataFrame(volts).to_csv(index=False))), volts
    )


def test_read_matrix_keeps_first_point_of_sorted_curve():
    times = np.linspace(0, 0.9, 300)
    np.savetxt("curve.csv", np.c_[times, np.cos(times + times**0.5)], "%g", ",")
    assert tables.read_matrix("curve.csv")[0].tolist() == [0, 1]


@pytest.mark.parametrize("separator", [" ", "\t", ","])
def test_read_labelled_drops_r_row_numbers(separator):
    rows = [f'"{i}",{line}' for i, line in enumerate(DATA_ROWS.splitlines(), 1)]
    text = "\n".join(['"mass","height","kind"', *rows]).replace(",", separator)
    table = tables.read_labelled(write_file(text))
    assert (table.features.tolist(), table.feature_names) == (FEATURES, NAMES)


@pytest.mark.parametrize(
    "preamble", ["CH1\n", "CH1\nV\n", "Model,DSO 5\nPoints,3\n\nCH1\n", "# CH1\n", ""]
)
@pytest.mark.parametrize("cells", ["-0,004624 0,0123 1", "-4,624e-03 1,23e-02 1,000e+00"])
def test_read_vector_accepts_column_of_decimal_commas(preamble, cells):
    path = write_file(preamble + cells.replace(" ", "\r\n"))
    assert tables.read_vector(path).tolist() == [-0.004624, 0.0123, 1]


def test_read_matrix_keeps_integer_pairs_as_two_columns():
    for header in ("", "a,b\n"):
        assert tables.read_matrix(write_file(header + "3,1\n-4,0\n")).tolist() == [[3, 1], [-4, 0]]


def test_read_accepts_setting_row_above_duplicate_names():
    preamble = '"Scale = ","1 V","2 V"\n"Inverted = ","NO","NO"\n"Time(s)","Volt(V)","Volt(V)"\n'
    sheet = tables.read(write_file(preamble + "0,0.5,1.5\n1e-6,0.25,2.5\n"))
    assert sheet.header == ("Time(s)", "Volt(V)", "Volt(V)")
    assert sheet.get_numbers(sheet.find_columns(["3"])).tolist() == [[1.5], [2.5]]
    with pytest.raises(ValueError, match=r"columns 2 and 3 .* the column's number"):
        sheet.find_columns(["Volt(V)"])


@pytest.mark.parametrize(("separator", "decimal"), ["\t.", "\t,", ",."])
@pytest.mark.parametrize("times", [("0.000000", "0.001000"), ("", "")])
def test_read_parses_labview_file(separator, decimal, times):
    text = (
        "LabVIEW Measurement|\nWriter_Version|2\n***End_of_Header***|\n|\nChannels|2||\n"
        "Samples|2|2|\nDelta_X|0.001|0.001|\n***End_of_Header***|||\nX_Value|V|V_0|Comment\n"
        f"{times[0]}|0.500000|1.500000|first run\n{times[1]}|0.250000|2.500000\n"
    )
    sheet = tables.read(write_file(text.replace(".", decimal).replace("|", separator), "a.lvm"))
    assert sheet.header == ("X_Value", "V", "V_0")[not times[0] :]
    assert sheet.select(["V", "V_0"], 2).tolist() == [[0.5, 1.5], [0.25, 2.5]]


@pytest.mark.parametrize(
    "units", ["kg,,", ",cm,", ",,kg", "kg,,-", ",-,-", "%,,", "years,mmHg,", "stone,,", "1,,kg"]
)
def test_read_labelled_skips_units_row_with_empty_cell(units):
    table = tables.read_labelled(write_file(f"mass,height,kind\n{units}\n{DATA_ROWS}"))
    assert (table.features.tolist(), table.feature_names) == (FEATURES, NAMES)


@pytest.mark.parametrize("header", ["400,450,500,label", "400,450,500,0", "632.8,532,405,type"])
@pytest.mark.parametrize("labels", [("0", "1"), ("cat", "dog")])
def test_read_labelled_detects_header_of_wavelengths(header, labels):
    spectra = np.random.default_rng(0).random((20, 3))
    frame = pd.DataFrame(spectra).assign(kind=labels * 10)
    frame.to_csv("data.csv", index=False, header=header.split(","))
    table = tables.read_labelled("data.csv")
    assert [*table.feature_names, table.label_name] == header.split(",")
    assert np.array_equal(table.features, spectra)


def test_read_rejects_ambiguous_row_of_outliers():
    with pytest.raises(ValueError, match=r"row 1: '405'.* may be data or the names"):
        tables.read(write_file("405,532,633,0\n" + "0.5,0.1,0.3,1\n0.2,0.4,0.6,0\n" * 5))


def test_read_pattern_rows_accepts_labelled_and_unlabelled_tables():
    for text in (CLEAN_CSV, CLEAN_CSV.replace("kind", "label"), FRAME[list(NAMES)].to_csv()):
        assert read_pattern_rows(write_file(text), 2, [])[0].tolist() == FEATURES
    with pytest.raises(ValueError, match="not a class label"):
        read_pattern_rows(write_file("a,b,c\n1,2,0.5\n3,4,0.25\n"), 2, [])
