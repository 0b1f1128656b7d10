"""Tables and `--param`."""

import csv
import io
import subprocess
import tracemalloc

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tm import UsageError
from tm._cli.sweeps.parameters import Rows, Values, combinations
from tm._files import stored
from tm._files.cells import Splitter, as_text, from_text
from tm._files.table import Table

# A table that is read as it stands gets no remark.
pytestmark = pytest.mark.filterwarnings("error::UserWarning")
PLAIN = [["run", "city"], ["1", "New York"], ["2", "Oslo"]]


def read(data, names="", comments=None):
    source = io.BytesIO(data if isinstance(data, bytes) else data.encode())
    table = Table(source, "t.csv", names.split("+") if names else (), comments)
    return [table.columns, *(cells for _, cells in table)]


@pytest.mark.parametrize(
    "data",
    [
        'id,note\n007,"a, b"\n-0.5,"x\ny; z"\n',
        '\ufeffid,note\r\n007,"a, b"\r\n-0.5,"x\r\ny; z"',
        'id;note\n007;a, b\n-0.5;"x\ny; z"\n',
        'sep=|\nid|note\n007|a, b\n-0.5|"x\ny; z"\n',
        'id\tnote\r\n007\ta, b\r\n-0.5\t"x\ny; z"\r\n'.encode("utf-16"),
        '\n,\n"id","note",,\n \n007,"a, b",,\n,,,\n-0.5,"x\ny; z"\n\n',
        ' id ,note\n 007\xa0, "a, b" \n-0.5 ,"x\ny; z"\n',
        '# a 5" disk, "old\n#\nid,note\n007,"a, b"\n  # the other\n-0.5,"x\ny; z"\n#end',
        'id, note\n007, "a, b"\n-0.5, "x\ny; z"\n',
    ],
)
def test_tables_as_people_save_them(data):
    assert (
        read(data)
        == read(data, "id+note")
        == [["id", "note"], ["007", "a, b"], ["-0.5", "x\ny; z"]]
    )


def test_one_column_and_empty_cells():
    assert read('name\na;b\nc\n"d,e"\n') == [["name"], ["a;b"], ["c"], ["d,e"]]
    assert read("a,b\n, x\n") == [["a", "b"], ["", "x"]]
    with pytest.warns(UserWarning, match="first column"):
        assert read(",a,b\n0,1,2\n") == [["a", "b"], ["1", "2"]]


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        ("My runs\na,b\n1,2\n", "line 2: 2 cells.*title"),
        ("My runs\n\na;b\n1;2\n", "line 3: 2 cells.*title"),
        ("My runs,,\na,b,c\n1,2,3\n", "line 1: column 2 has no name.*title"),
        ("My runs, May\na;b;c\n1;2;3\n", "line 2: .*line 1"),
        ('a,b\n"1\n1",2\n3\n', "line 4: 1 cell"),
        ("a,b\n1,2\n3,4,5\n", "line 3: 3 cells"),
        ("a,b, a\n1,2,3\n", "line 1: the column 'a'"),
        ("a,b\n1,2\na,b\n", "line 3: the header is repeated"),
        ('a,b\n1,"2\n3,4\n', "line 2: .*never closed"),
        (b"a,b\n1,caf\xe9\n", "line 2: not UTF-8"),
        ("a,b\n", "no rows"),
        ("\n", "empty"),
    ],
)
def test_a_bad_table_is_refused_with_its_line(data, cause):
    with pytest.raises(UsageError, match=cause):
        read(data)


def test_values_and_ranges():
    axes = [Values("a=x,2..1"), Values("b=09..10")]
    assert ["".join(row) for row in combinations(axes)] == "x09 x10 209 210 109 110".split()
    assert next(combinations([Values("n=1..999999999999"), Values("d=../a")])) == ["1", "../a"]
    for wrong in ("a", "a=", "=1", "{a}=1", "a=0.1..0.5", "a=1..9..0", "a=1..9..-2", "a=1..2..0.5"):
        with pytest.raises(UsageError):
            Values(wrong)


@pytest.mark.parametrize(
    "data",
    [
        "# run,city\n# in which city a run is\nrun,city\n1,New York\n2,Oslo\n",
        "## version 2\n" * 3000 + "#run\tcity\n1\tNew York\n2\tOslo\n",
        "# run, city\n1, New York\n2, Oslo\n",
        "run   city\n  1   New York \n  2   Oslo\n",
        '# run city\n1 "New York" \n2 Oslo\n',
        "run  city\n---  --------\n1    New York\n2    Oslo\n",
        "| run | city |\n|--:|:--|\n| 1 | New York |\n| 2 | Oslo |\n",
        "run|city\n1|New York\n2|Oslo\n",
    ],
    ids=range(8),
)
def test_the_commands_names_show_the_header_and_the_separator(data):
    assert read(data, "run+city") == read(data, "RUN") == PLAIN


@pytest.mark.parametrize(
    "title", ["My runs", "My runs,\n,", "run", "run,", "Runs by city", '"Best', "a, b, and c"]
)
def test_a_title_is_skipped_and_named(title):
    with pytest.warns(UserWarning, match="line 1: skipping the title"):
        assert read(f'{title}\nrun,city\n1,"New York"\n2,Oslo\n', "run") == PLAIN


def test_names_that_look_like_layout():
    assert read("file name\nmy doc\n", "file name") == [["file name"], ["my doc"]]
    assert read("run id,b\nx y,1\n", "run") == [["run id", "b"], ["x y", "1"]]
    assert read("run id  b\nx y     1\n", "b") == [["run id", "b"], ["x y", "1"]]
    assert read('"mass\n(kg)",b\n1,2\n', "b")[0] == ["mass\n(kg)", "b"]
    assert read("# print seed\nseed,b\n1,2\n", "seed+print") == [["seed", "b"], ["1", "2"]]
    assert read("# print seed\nseed b\n1 2\n", "seed+print") == [["seed", "b"], ["1", "2"]]
    # Job logs know an item by its parameters' names.
    assert read("#id,b\n1,2\n", "#id")[0] == read("#id,b\n1,2\n", "b")[0] == ["#id", "b"]


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        ("0,1\na,b\n2,3\n", "line 1: a full row is above the header on line 2"),
        ("0,1,\na,b,c\n2,3,\n", "line 1: a full row"),
        ("My runs\na\n1\n", "line 1: a full row"),
        ("a,b\n1,2\n#3,4\n", "line 3: .*--comments"),
        ('a,b,c\n#1,"x\ny,z",3\n', "line 2: .*--comments"),
        ("a\n1\n# two\n", "line 3: .*--comments"),
        ("#x,y\n1,2\n3,4\n", "line 1: this may be the header"),
        ("a   b   c\n1       3\n", "line 2: 2 cells"),
        ("a   city       c\n1   New York\n2 Oslo 3\n", "line 2: 'York' is not under 'c'"),
        ('a,b\n"1" 2,3\n', "line 2: .*closing quote"),
    ],
)
def test_what_could_be_read_in_two_ways_is_refused(data, cause):
    with pytest.raises(UsageError, match=cause):
        read(data, "a")


def test_rows_that_begin_with_a_hash():
    data = 'a,b\n#f00,"x\n#y"\n# a remark\n"#0f0",z\n'
    assert read(data, "a", "keep")[1:] == [["#f00", "x\n#y"], ["#0f0", "z"]]
    assert read("a\tb\n#1\t2\n\t#3\n", "a", "skip")[1:] == [["", "#3"]]


@pytest.mark.parametrize(
    ("rows", "remark"),
    [
        (",kg\nx,1\ny,2", "line 2: .*units"),
        ("x,1\ny,2\n,[m/s]", "line 4: .*units"),
        ("x,1\ny,2\nTotal,3", "line 4: .*a total"),
        ("x,1\ny,2\n,3", "line 4: .*a total"),
        ("Total:,3\nx,1\ny,2", "line 2: .*a total"),
        ("x,p\ny,q\nA,B", "line 4: .*a header"),
        ("A,B\nx,1\ny,2", "line 2: .*a header"),
        ("x,auto\ny,2\nz,unlimited", None),
        ("max,1\nmean,2\nsum,4", None),
    ],
)
def test_units_and_totals_are_named_and_run(rows, remark):
    if remark:
        with pytest.warns(UserWarning, match=remark):
            assert len(read(f"a,b\n{rows}\n", "a")) == 4
    else:
        assert len(read(f"a,b\n{rows}\n", "a")) == 4


def test_case_matters_only_between_two_columns():
    used = ["seed", "n", "LR", "cafe\u0301"]
    rows = Rows(io.BytesIO("Seed,n,N,lr,Lr,TM_GPUS,Café\n1,2,3,4,5,6,7".encode()), "t", used, None)
    assert rows.aliases == {"seed": "Seed", "cafe\u0301": "Café"}
    assert rows.names == ["Seed", "n", "N", "lr", "Lr", "tm_gpus", "Café"]


@settings(max_examples=100, deadline=None, derandomize=True)
@given(st.lists(st.text('a ,;\t"\n#', max_size=6), min_size=1, max_size=4), st.sampled_from(",;\t"))
def test_cells_are_those_that_csv_wrote(cells, delimiter):
    is_exact = all(cell == cell.strip() for cell in cells)
    quoting = csv.QUOTE_MINIMAL if is_exact else csv.QUOTE_ALL
    csv.writer(file := io.StringIO(), delimiter=delimiter, quoting=quoting).writerow(cells)
    lines = enumerate(file.getvalue().removesuffix("\r\n").split("\n"))
    assert Splitter(delimiter).split(next(lines)[1], lines) == cells


@settings(max_examples=100, deadline=None, derandomize=True)
@given(st.text("'=-1 a\t", max_size=5))
def test_the_apostrophe_of_a_result_comes_off_again(value):
    assert from_text(as_text(value)) == value


def test_only_results_lose_an_apostrophe():
    assert read("a,returncode,attempts\n'--x,0,1\n'y',0,1\n", "a")[1:] == [
        ["--x", "0", "1"],
        ["'y'", "0", "1"],
    ]
    assert read("a\n'--x\n", "a")[1:] == [["'--x"]]


def test_a_long_table_is_not_held(monkeypatch):
    monkeypatch.setattr(stored, "BATCH_BYTES", 10_000)
    monkeypatch.setattr(stored, "VALUES_IN_MEMORY", 10)
    lines = [f"{n},{min(n, 2998)},{'x' * 1000}\n" for n in range(3000)]
    source = io.BytesIO(f"a,b,c\n{''.join(lines)}".encode())
    tracemalloc.start()
    try:
        rows = Rows(source, "t", ["a"], None)
        held = tracemalloc.get_traced_memory()[0]
    finally:
        tracemalloc.stop()
    assert held < 1_000_000 and [f"{','.join(cells)}\n" for cells in rows] == lines
    assert rows.is_told_apart_by({"a"}) and not rows.is_told_apart_by({"b"})


@pytest.mark.parametrize(
    ("listed", "values"),
    [
        ("[1,2],[3,4]", ["[1,2]", "[3,4]"]),
        ('{"a":[1,2],"b":3},(4,5),6', ['{"a":[1,2],"b":3}', "(4,5)", "6"]),
        (r"a\,b,c\d,[e\,f]", ["a,b", r"c\d", "[e,f]"]),
        ("[a,[b,c],d", ["[a", "[b,c]", "d"]),
        ("a],[b,c},", ["a]", "[b", "c}", ""]),
    ],
)
def test_commas_that_do_not_split(listed, values):
    assert [value for [value] in Values(f"a={listed}")] == values


def test_steps_are_those_of_bash():
    ranges = ["1..9..2", "1..10..4", "9..1..3", "9..1..-3", "-3..3..2", "00..10..5", "1..2..05"]
    script = "echo " + " ".join(f"{{{each}}}" for each in ranges)
    expected = subprocess.check_output(["bash", "-c", script], text=True, timeout=30).split()
    values = Values(f"n={','.join(ranges)}")
    assert [value for [value] in values] == expected and values.size == len(expected)
