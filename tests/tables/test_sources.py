import datetime
import gzip
import zipfile

import numpy as np
import pandas as pd
import pytest

from automl import InputError
from automl.tables.io import delimited
from automl.tables.io.opening import estimated_bytes
from automl.tables.loading import read_table, stream_problem
from automl.tables.options import TableOptions

HEADER = "city,amount,visits"
ROWS = ["Oslo,1.5,3", "New York,20.25,1", "Oslo,-3,7", "Lima,4,2", "Lima,5.5,9", "Oslo,6,2"]
CLEAN = "\n".join([HEADER, *ROWS]) + "\n"
EXPECTED = {
    "city": ["Oslo", "New York", "Oslo", "Lima", "Lima", "Oslo"],
    "amount": [1.5, 20.25, -3, 4, 5.5, 6],
    "visits": [3, 1, 7, 2, 9, 2],
}
SPACED = CLEAN.replace("New York", '"New York"')
SAME_TABLE = {
    "clean": CLEAN,
    "windows line ends": CLEAN.replace("\n", "\r\n"),
    "old mac line ends": CLEAN.replace("\n", "\r"),
    "no last line end": CLEAN.rstrip(),
    "byte order mark": "\ufeff" + CLEAN,
    "tabs": CLEAN.replace(",", "\t"),
    "bars": CLEAN.replace(",", "|"),
    "semicolons and decimal commas": CLEAN.replace(",", ";").replace(".", ","),
    "tabs and decimal commas": CLEAN.replace(",", "\t").replace(".", ","),
    "spaces and decimal commas": SPACED.replace(",", "  ").replace(".", ","),
    "one space": SPACED.replace(",", " "),
    "runs of spaces": "  " + SPACED.replace(",", "    ").replace("\n", " \n  "),
    "spaces and tabs": SPACED.replace(",", "  ").replace("5  ", "5\t"),
    "space after the comma": CLEAN.replace(",", ", "),
    "space before a quote": CLEAN.replace(",", ", ").replace("20.25", '"20.25"'),
    "aligned with spaces": CLEAN.replace(",", "   ,   "),
    "separator line": "sep=;\n" + CLEAN.replace(",", ";"),
    "title": "Sales in 2024\n\n" + CLEAN,
    "title with commas": "Sales, by city, in 2024\n\n" + CLEAN,
    "padded title": "Sales,,\n,,\n" + CLEAN,
    "export details": "Exported:,2024-01-31\nRows:,6\n" + CLEAN,
    "comments": "# made by a script\n# version 2\n" + CLEAN,
    "group names": "Place,Figures,\n" + CLEAN,
    "units": CLEAN.replace("\n", "\n,EUR,count\n", 1),
    "blank lines": "\n\n" + CLEAN.replace("\n", "\n\n"),
    "line of spaces": CLEAN.replace("\nLima", "\n   \nLima", 1),
    "empty rows": CLEAN.replace("\nLima", "\n,,\nLima", 1) + ",,\n,,\n",
    "separator after each line": CLEAN.replace("\n", ",\n"),
    "separator after data only": HEADER + "\n" + ",\n".join(ROWS) + ",\n",
    "separator after the header only": CLEAN.replace("\n", ",\n", 1),
    "separator after one row": CLEAN.replace("Lima,4,2", "Lima,4,2,"),
    "empty first column": "," + CLEAN.replace("\n", "\n,")[:-1],
    "totals": CLEAN + "Total,34.25,24\n",
    "repeated header": CLEAN.replace("\nLima", f"\n{HEADER}\nLima", 1),
    "code fence": f"```csv\n{CLEAN}```\n",
    "end-of-file mark": CLEAN + "\n" * 50 + "\x1a",
    "nul after a text": CLEAN.replace("Lima", "Lima\0", 1),
    "header as numpy writes it": "# " + CLEAN,
}


@pytest.fixture(params=["small", "large"])
def either_reader(request, monkeypatch):
    """Also send a small file the way of a large one."""
    if request.param == "large":
        monkeypatch.setattr(delimited, "_LARGE_BYTES", 0)


@pytest.mark.usefixtures("either_reader")
@pytest.mark.parametrize("target", [None, "visits"])
@pytest.mark.parametrize("name", SAME_TABLE)
def test_every_way_of_saving_gives_the_same_table(name, target, save, cells_of):
    expected = {column: cells for column, cells in EXPECTED.items() if column != target}
    assert cells_of(save(SAME_TABLE[name]), target=target) == expected


@pytest.mark.parametrize("delimiter", [",", ";", "\t"])
def test_no_header(delimiter, save, cells_of):
    found = cells_of(save("\n".join(ROWS).replace(",", delimiter)))
    assert found == {f"column_{n}": cells for n, cells in enumerate(EXPECTED.values(), 1)}


@pytest.mark.parametrize(
    ("text", "names", "rows"),
    [
        ("a,1990,2000\nb,5,7\na,300,90\nb,17,4\n", ["column_1", "column_2", "column_3"], 4),
        ("1,5;2,5\n3,5;4,5\n1,25;7,5\n", ["column_1", "column_2"], 3),
        ("p,x,s\ne,x,y\ne,b,s\np,x,y\n", ["column_1", "column_2", "column_3"], 4),
        ("class,cap,skin\np,x,s\ne,x,y\ne,b,s\n", ["class", "cap", "skin"], 3),
        ("0,1,2\n0.5,1.5,7\n0.25,3,8\n", ["0", "1", "2"], 2),
        ("0,1,label\n5,6,a\n7,3,b\n2,2,a\n", ["0", "1", "label"], 3),
        ("land,2021,2022\nNO,5,6\nSE,7,8\nDK,1,2\n", ["land", "2021", "2022"], 3),
        (",a,b\n0,5,6\n1,7,3\n", ["column_1", "a", "b"], 2),
        ("?,,5\n1,2,3\n4,5,6\n7,8,1\n", ["column_1", "column_2", "column_3"], 4),
        ("city\nNew York\nSan Jose\nNew York\nLas Vegas\n", ["city"], 4),
        ("city name\nNew York\nSan Jose\nOslo\nLas Vegas\n", ["city name"], 4),
        ("a b,c\nx y z,1\nu v w,2\nr s t,3\n", ["a b", "c"], 3),
        ("tags,n\na|b|c,1\nd|e|f,2\ng|h|i,3\n", ["tags", "n"], 3),
        ("when,n\n2024-01-01 10:00,1\n2024-01-02 11:00,2\n", ["when", "n"], 2),
        ("name;n\nDoe, J;1\nRoe, K;2\nPoe, E;3\n", ["name", "n"], 3),
        ('a,b\n"one\ntwo",1\n"x, ""y""",2\n', ["a", "b"], 2),
        ("a,b\nO'Neil,1\n'x,2\n5\" nail,3\n", ["a", "b"], 3),
        ('8   307.0  1\t"big car"\n4   97.5   2\t"small red car"\n6   200.0  1\t"van"\n', None, 3),
        ("a,b,c,d\nx,,,\ny,,,\nz,1,,\nx,,2,3\n", ["a", "b", "c", "d"], 4),
        ("kg,size,y\n5 kg,S,a\n7 kg,M,b\n9 kg,S,a\n", ["kg", "size", "y"], 3),
        ("who,age,y\nann,refused,a\nbo,31,b\ncy,45,a\ndi,52,b\n", ["who", "age", "y"], 4),
    ],
)
def test_header_and_separator(text, names, rows, save):
    reading = read_table(save(text), TableOptions())
    names = names or [f"column_{n}" for n in (1, 2, 3, 4)]
    assert (list(reading.typed_columns), reading.n_rows) == (names, rows)


def test_a_wide_file_with_decimal_commas(save):
    numbers = np.random.default_rng(0).integers(1, 9999, (8, 300)) / 100
    text = pd.DataFrame(numbers).add_prefix("x").to_csv(sep=";", decimal=",", index=False)
    decisions = read_table(save(text), TableOptions()).typed_columns
    np.testing.assert_array_equal(np.array([d.arrays[0] for d in decisions.values()]).T, numbers)


@pytest.mark.parametrize(
    ("encoding", "word"),
    [
        *((name, "Zürich") for name in ("utf-8", "utf-16", "utf-16-le", "utf-32", "cp1252")),
        *(("cp1252", word) for word in ("São Paulo", "Besançon", "Málaga", "Århus", "£ zone")),
        ("cp1251", "Нижний Новгород"),
        ("cp932", "東京都の港区"),
        ("gb18030", "北京市朝阳区"),
    ],
)
def test_encodings(encoding, word, save, cells_of):
    found = cells_of(save(CLEAN.replace("Oslo", word).encode(encoding)))
    assert found["city"][0] == word


def test_an_accent_far_down(save, cells_of):
    text = HEADER + "\n" + "Oslo,1,2\nLima,2,3\n" * 40_000 + "Zürich,3,4\n"
    assert cells_of(save(text.encode("cp1252")))["city"][-1] == "Zürich"


def test_gzip(save, cells_of):
    assert cells_of(save(gzip.compress(CLEAN.encode()), "table.CSV.GZ")) == EXPECTED


def test_options_override_the_layout(save, cells_of):
    path = save(("a:b:c\n" + CLEAN.replace(",", ":").replace("Oslo", "Ö")).encode("cp437"))
    found = cells_of(path, delimiter=":", skip_rows=2, header=False, encoding="cp437")
    assert (found["column_1"][0], found["column_3"]) == ("Ö", EXPECTED["visits"])


@pytest.mark.usefixtures("either_reader")
@pytest.mark.parametrize(
    ("content", "message"),
    [
        (CLEAN.replace("Oslo,-3,7", "Oslo,-3"), r"Line 4 has 2 cells.*before column 'visits'"),
        (CLEAN.replace("Oslo,1.5,3", "Oslo,1,5,3"), r"Line 2 has 4 cells.*'3' comes after"),
        (CLEAN.replace("Oslo,1.5,3", "Oslo"), "Line 2 has 1 cell "),
        (CLEAN.replace(HEADER, "city,amount"), "Line 2 has 3 cells"),
        ("1,2\n1,2,3\n4,5,6\n7,8,9\n", "Line 1 has 2 cells"),
        ("n,city\n" + "1,Oslo\n2,Lima\n" * 200 + '3,"Rome\n4,Oslo\n', "Line 402 opens a quote"),
        (CLEAN.replace(HEADER, "a,b,a"), "'a' is used twice, for columns 1 and 3"),
        ("", "empty"),
        ("\n \n", "empty"),
        (HEADER + "\n", "no rows"),
        (bytes(range(256)) * 9, "not text"),
        (b"PAR1 and no more", "cannot be read"),
        (b"PK\x03\x04 and no more", "cannot be read"),
        (CLEAN.encode("utf-16")[:-1], "not utf-16"),
    ],
    ids=lambda value: value[:20] if isinstance(value, str) else "bytes",
)
def test_a_faulty_file_is_refused_with_its_cause(content, message, save):
    with pytest.raises(InputError, match=message):
        read_table(save(content), TableOptions())


def test_a_cut_off_archive_and_an_absent_file_are_refused(save, tmp_path):
    with pytest.raises(InputError, match="cannot be read"):
        read_table(save(gzip.compress(CLEAN.encode() * 50)[:-20], "a.csv.gz"), TableOptions())
    with pytest.raises(InputError, match="no file"):
        read_table(tmp_path / "absent.csv", TableOptions())


def test_what_changes_after_the_first_batch(save, cells_of, monkeypatch):
    monkeypatch.setattr(delimited, "_BLOCK_BYTES", 1)
    rows = [f"{n % 7},{n % 50}.5,{'' if n < 900 else 'ab'[n % 2]}" for n in range(1000)]
    rows[950] = '3,"1,234.5",a'
    rows.insert(600, "  ")
    found = cells_of(save("\n".join(["a,b,c", *rows])))
    assert (len(found["a"]), found["b"][949:951], found["c"][-1]) == (1000, [49.5, 1234.5], "b")
    rows[800] = "1,12 or so,"
    with pytest.raises(InputError, match="Line 802, column 'b': '12 or so'"):
        cells_of(save("\n".join(["a,b,c", *rows])))


@pytest.mark.parametrize(
    ("late_row", "is_regular"),
    [
        ("1,2.5,Oslo,01,1970-01-05", True),
        ('?,,"Oslo, NO",007,', True),
        ("1,inf,None,1,n/a", True),
        ("1,2.5,Oslo,01", False),
        ("1,2.5,Oslo,01,1970-01-05,9\n1,2.5,Oslo,01", False),
        ('1,2.5,"Os\nlo",01,1970-01-05', False),
        ('1,2.5,"Oslo,01,1970-01-05', False),
        ('"1,000",2.5,Oslo,01,1970-01-05', False),
        (",,,,", False),
        ("a,b,c,d,e", False),
    ],
)
def test_the_quick_reader_agrees_with_the_careful_one(
    late_row, is_regular, save, cells_of, monkeypatch
):
    rows = [f"{n % 9},{n / 7},{'xy'[n % 2]},0{n % 3},1970-01-0{n % 4 + 1}" for n in range(2000)]
    path = save("\n".join(["a,b,c,d,e", *rows[:1500], late_row, *rows[1500:]]))
    monkeypatch.setattr(delimited, "_BLOCK_BYTES", 1)

    def outcome():
        try:
            return cells_of(path)
        except InputError as error:
            return str(error)

    careful = outcome()
    monkeypatch.setattr(delimited, "_LARGE_BYTES", 0)
    assert outcome() == careful
    source = delimited.DelimitedReader(path, TableOptions(), ())
    assert (source.read_regular(["a", "b"], ".") is not None) == is_regular


def save_workbook(path, sheets):
    def cell(value):
        if isinstance(value, str):
            return f'<c t="inlineStr"><is><t>{value}</t></is></c>'
        if isinstance(value, datetime.date):
            return f'<c t="d"><v>{value}T00:00:00</v></c>'
        return f"<c><v>{value}</v></c>"

    relations = "http://schemas.openxmlformats.org/officeDocument/2006/relationships"
    link = '<Relationship Id="r{0}" Type="' + relations + '/{1}" Target="{2}"/>'
    with zipfile.ZipFile(path, "w") as book:
        listed = links = ""
        for n, (name, rows) in enumerate(sheets.items(), 1):
            listed += f'<sheet name="{name}" sheetId="{n}" r:id="r{n}"/>'
            links += link.format(n, "worksheet", f"worksheets/{n}.xml")
            body = "".join(f"<row>{''.join(map(cell, row))}</row>" for row in rows)
            book.writestr(
                f"xl/worksheets/{n}.xml", f"<worksheet><sheetData>{body}</sheetData></worksheet>"
            )
        book.writestr(
            "xl/workbook.xml",
            f'<workbook xmlns:r="{relations}"><sheets>{listed}</sheets></workbook>',
        )
        book.writestr("xl/_rels/workbook.xml.rels", f"<Relationships>{links}</Relationships>")
        main = link.format(0, "officeDocument", "xl/workbook.xml")
        book.writestr("_rels/.rels", f"<Relationships>{main}</Relationships>")
    return path


def test_workbook(tmp_path, cells_of):
    days = [datetime.date(1970, 1, day) for day in (2, 3, 9)]
    table = [["x", "when"], *zip([1.234, "12,5", 7], days, strict=True)]
    sheets = {"About": [["Sales"]], "Data": [["Title"], [], *table], "Old": [["z"], [1], [5]]}
    path = save_workbook(tmp_path / "book.xlsx", sheets)
    assert cells_of(path) == {"x": [1.234, 12.5, 7], "when": [1, 2, 8]}
    assert cells_of(path, sheet="old") == cells_of(path, sheet="3") == {"z": [1, 5]}
    with pytest.raises(InputError, match=r"no sheet 'Dat'\. Did you mean 'Data'"):
        cells_of(path, sheet="Dat")


ARFF = """% a comment
@relation r
@attribute 'a b' integer
@ATTRIBUTE day DATE "yyyy-MM-dd"
@attribute grade {1, 2, 'no mark'}
@data
1.5,1970-01-02,2
?,1970-01-05,'no mark'
3,?,2
"""


def test_arff(save, cells_of):
    assert cells_of(save(ARFF, "t.arff")) == {
        "a b": [1.5, None, 3],
        "day": [1, 4, None],
        "grade": ["2", "no mark", "2"],
    }
    with pytest.raises(InputError, match="line 10"):
        cells_of(save(ARFF + "1,2\n", "t.arff"))


def test_parquet_and_frames_read_like_text(tmp_path, cells_of):
    frame = pd.DataFrame(EXPECTED, index=[9, 3, 4, 1, 0, 7]).astype({"city": "category"})
    frame.to_parquet(tmp_path / "t.parquet")
    assert cells_of(frame) == cells_of(tmp_path / "t.parquet") == EXPECTED


@pytest.mark.parametrize("name", ["t.csv", "t.csv.gz", "t.parquet"])
def test_the_estimate_of_memory_is_close(name, tmp_path):
    frame = pd.DataFrame(np.random.default_rng(0).integers(0, 999, (40_000, 8))).add_prefix("x")
    (frame.to_parquet if "parquet" in name else frame.to_csv)(tmp_path / name, index=False)
    assert estimated_bytes(tmp_path / name) == pytest.approx(frame.size * 8, rel=0.2)


ANSWERS = [[f"2024-03-{n + 1:02} 10:00:00", 18 + n * 7 % 40, "ab"[n % 2]] for n in range(12)]
NAMES, QUESTIONS = ["StartDate", "Q1", "Q2"], ["Start Date", "How old are you?", "Which?"]
IMPORT_IDS = [f'{{"ImportId":"{name}"}}' for name in NAMES]
CHOICES = [[900 + n * 13, "Red" * (n % 2), "Blue" * (n % 3 > 0), 20 + n] for n in range(12)]
RATES = [[f"Land {'abc'[n % 3]}", n + 0.5, 7 * n % 9 + 0.25, n * 3] for n in range(12)]
DETAILS = [["Data Source", "Indicators"], [], ["Last Updated Date", "2024-01-25"], []]
#: The rows, and the names of the columns.
HEADERS = {
    "qualtrics": ([NAMES, QUESTIONS, IMPORT_IDS, *ANSWERS], NAMES),
    "qualtrics with two rows": ([NAMES, QUESTIONS, *ANSWERS], NAMES),
    "a question that is a number": ([NAMES, ["Start Date", "Age", "2024"], *ANSWERS], NAMES),
    "labels and units": ([NAMES, ["Begun", "Age", "Kind"], ["UTC", "years", ""], *ANSWERS], NAMES),
    "surveymonkey": (
        [
            ["Respondent ID", "Colours?", "", "Age?"],
            ["", "Red", "Blue", "Open-Ended Response"],
            *CHOICES,
        ],
        ["Respondent ID", "Colours?", "Colours? - Blue", "Age?"],
    ),
    "years": ([*DETAILS, ["Land", 2017, 2018, 2019], *RATES], ["Land", "2017", "2018", "2019"]),
    "every fifth year": ([["Land", 2010, 2015, 2020], *RATES], ["Land", "2010", "2015", "2020"]),
    "months": (
        [["Land", "2020-01", "2020-02", "2020-03"], *RATES],
        ["Land", "2020-01", "2020-02", "2020-03"],
    ),
    "questions": ([NAMES[1:], QUESTIONS[1:], *(row[1:] for row in ANSWERS)], NAMES[1:]),
    "falling years": (
        [["Rates"], ["Land", 2021, 2020, 2019], *RATES],
        ["Land", "2021", "2020", "2019"],
    ),
}


@pytest.mark.parametrize("kind", ["csv", "xlsx"])
@pytest.mark.parametrize("name", HEADERS)
def test_headers_of_several_rows_or_of_years(name, kind, tmp_path):
    rows, names = HEADERS[name]
    path = tmp_path / f"t.{kind}"
    if kind == "csv":
        pd.DataFrame(rows, dtype=object).to_csv(path, header=False, index=False)
    else:
        save_workbook(path, {"Sheet": rows})
    for target in (None, names[-1]):
        reading = read_table(path, TableOptions(target=target))
        assert (list(reading.typed_columns), reading.n_rows) == (names, 12)


@pytest.mark.parametrize("separator", [" ", "\t", ","])
@pytest.mark.parametrize("quote", ['"', ""])
@pytest.mark.parametrize("corner", [False, True])
@pytest.mark.parametrize("row_name", ["{}", "car{}"])
def test_row_names_from_r(separator, quote, corner, row_name, save, cells_of):
    header = [*['""'] * corner, f"{quote}x{quote}", f"{quote}kind{quote}"]
    rows = [
        [quote + row_name.format(n + 1) + quote, f"{n % 7}.5", quote + "ab"[n % 2] + quote]
        for n in range(30)
    ]
    found = cells_of(save("\n".join(map(separator.join, [header, *rows]))))
    assert found == {"x": [n % 7 + 0.5 for n in range(30)], "kind": list("ab" * 15)}


@pytest.mark.parametrize(
    ("encoding", "word"),
    [
        *(("cp1252", word) for word in ("Oven(°C)", "£", "€/m²", "µg/m³", "±1", "Nº")),
        *(("cp1250", word) for word in ("dolnośląskie", "Příbram", "Győr-Moson-Sopron")),
        ("cp1257", "Šiaulių_rajonas"),
        ("cp1255", "ירושלים"),
    ],
)
def test_a_guessed_encoding_is_right_and_stated(encoding, word, save):
    path = save(CLEAN.replace("Oslo", word).encode(encoding))
    reading = read_table(path, TableOptions())
    assert word in reading.typed_columns["city"].field.levels
    assert any(repr(word) in note.text and "--encoding" in note.text for note in reading.notes)
    assert not read_table(path, TableOptions(encoding=encoding)).notes


def districts(label):
    amounts = np.random.default_rng(0).integers(10, 900, (20, 2))
    frame = pd.DataFrame(np.vstack([amounts.sum(axis=0), amounts]), columns=["tests", "cases"])
    frame.insert(0, "region", [label, *["north", "south"] * 10])
    return frame


@pytest.mark.parametrize("label", ["Total", "World", ""])
def test_a_total_under_the_header_is_left_out(label, save, cells_of, monkeypatch):
    frame = districts(label)
    monkeypatch.setattr(delimited, "_LARGE_BYTES", 0)
    both_ends = pd.concat([frame, frame[:1]])
    for table in (frame, both_ends, save(frame.to_csv(index=False))):
        assert cells_of(table)["cases"] == frame.cases[1:].tolist()


def test_a_labelled_total_is_not_streamed(save):
    path = save(districts("Total").to_csv(index=False))
    assert len(stream_problem(path, "cases", "regression").y) == 20


def test_a_first_row_that_is_only_large_or_called_total_is_kept(save):
    firms = districts("Total")
    firms.loc[0, ["tests", "cases"]] = 950, 990
    halving = pd.DataFrame({"size": 2 ** np.arange(14, 0, -1), "other": np.arange(14) % 3 + 1})
    for frame in (firms, halving):
        assert read_table(save(frame.to_csv(index=False)), TableOptions()).n_rows == len(frame)


@pytest.mark.usefixtures("either_reader")
def test_a_label_far_down_that_is_not_utf_8_is_refused(save, cells_of, monkeypatch):
    monkeypatch.setattr(delimited, "_BLOCK_BYTES", 1)
    rows = [b"%d.5,x%d\n" % (n, n % 3) for n in range(30_000)]
    rows[29_000] = b"1.5,caf\xe9\n"
    with pytest.raises(InputError, match="Line 29002 is not utf-8"):
        cells_of(save(b"".join([b"a,b\n", *rows])), encoding="utf-8")
