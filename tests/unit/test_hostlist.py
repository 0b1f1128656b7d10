import os
import subprocess
import sys
from pathlib import Path

import pytest
from ClusterShell.NodeSet import NodeSet
from hypothesis import given, settings
from hypothesis import strategies as st

from tm._errors import UsageError
from tm._files.hostlist import HostList, fold, fold_numbers, parse, read_hostfile
from tm._limits import MAX_HOSTS, MAX_SLOTS

ROOT = Path(__file__).parents[2]
seeded = settings(derandomize=True, deadline=None, database=None, max_examples=150)


def names(text):
    return [name for name, _ in parse(text)]


def python(code, *arguments, **options):
    command = [sys.executable, "-S", "-c", code, *arguments]
    return subprocess.run(command, cwd=ROOT, capture_output=True, text=True, **options)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("n[08-11],n7,r[1-2]c[1-2]", "n08 n09 n10 n11 n7 r1c1 r1c2 r2c1 r2c2"),
        ("n[3,1-2]-ib.site", "n3-ib.site n1-ib.site n2-ib.site"),
        ("n[9-10],m[099-100],k[0-1]", "n9 n10 m099 m100 k0 k1"),
        (" a , b,\tn[1, 3] ,", "a b n1 n3"),
        ("me@n[1-2],10.0.0.[1-2]", "me@n1 me@n2 10.0.0.1 10.0.0.2"),
    ],
)
def test_names_and_order(text, expected):
    assert parse(text) == [(name, 1) for name in expected.split()]


def test_counts_and_repeats_add_slots():
    assert parse("b:2,a,b,n[1-2,1]:3") == [("b", 3), ("a", 1), ("n1", 6), ("n2", 3)]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "empty"),
        (" , ", "empty"),
        ("n[1-2", "brackets"),
        ("n1]", "brackets"),
        ("n]1[", "brackets"),
        ("n[[1]]", "brackets"),
        ("n[]", "not a number"),
        ("n[1-]", "not a number"),
        ("n[a-c]", "not a number"),
        ("n[\u0661]", "not a number"),
        ("n[3-1]", "backwards"),
        ("n[1-003]", "pads"),
        ("a:0", "above 0"),
        ("a:", "above 0"),
        ("a:-1", "above 0"),
        (":2", "missing"),
        ("me@", "missing"),
        ("fe80::1", "IPv6"),
        ("-oOption", "start with '-'"),
        ("me@-x", "start with '-'"),
        ("..", "start with '.'"),
        ("a b", "commas between hosts"),
        ("a\nb", r"'\n'"),
        ("a\x07[1]", r"'\x07'"),
        ("\x1b[32ma\x1b[0m", "colour"),
        ("a\udcff", r"'\udcff'"),
        *((f"a{char}b", "cannot hold") for char in "$`;&|<>(){}*?!'\"\\/~#=\0"),
        ("a" * 256, "255 characters"),
        (f"n[0-{MAX_HOSTS}]", "200,000 hosts"),
        (f"n[1-{MAX_HOSTS}],b", "200,000 hosts"),
        (f"a:{MAX_SLOTS},b", "2,000,000 slots"),
    ],
)
def test_refusals_name_the_cause_on_one_line(text, cause):
    with pytest.raises(UsageError) as caught:
        parse(text)
    assert cause in str(caught.value)
    assert str(caught.value).isprintable()


def test_the_limits_themselves_are_allowed():
    hosts = parse(f"n[1-{MAX_HOSTS}]:{MAX_SLOTS // MAX_HOSTS}")
    assert fold(name for name, _ in hosts) == f"n[1-{MAX_HOSTS}]"


UNDER_CAPS = """
import resource, sys
from tm import _errors
from tm._files import hostlist
resource.setrlimit(resource.RLIMIT_AS, (500 << 20, 500 << 20))
resource.setrlimit(resource.RLIMIT_CPU, (5, 5))
try:
    hostlist.parse(sys.stdin.read())
except _errors.UsageError as error:
    print(error)
"""
HUGE_LISTS = {
    "range": "n[1-99999999999]",
    "product": "a[1-9999]b[1-9999]c[1-9999]",
    "many brackets": "n" + "[1-2]" * 100_000,
    "many entries": "n[1-100000]," * 100_000,
    "long number": f"n[1-{'9' * 9000}]",
    "long padding": f"n[{'0' * 9000}-99999]",
    "long name": "n" * 100_000 + "[1-99999]",
    "long count": "n:" + "9" * 9000,
}


@pytest.mark.parametrize("kind", HUGE_LISTS)
def test_huge_lists_are_refused_within_500_mb(kind):
    result = python(UNDER_CAPS, input=HUGE_LISTS[kind])
    assert (result.returncode, result.stderr) == (0, "")
    assert "limit" in result.stdout or "at most" in result.stdout
    assert len(result.stdout) < 200


@seeded
@given(st.text("ab019[],-:@ \n", max_size=14) | st.text(max_size=8))
def test_any_text_parses_or_is_refused(text):
    try:
        hosts = names(text)
    except UsageError as error:
        assert str(error).isprintable()
    else:
        assert names(fold(hosts)) == hosts


@pytest.mark.parametrize(
    "text",
    [
        "node[0-3],b",
        "n[08-11,7]",
        "n[9-10,09,11]",
        "n[3,2,1]",
        "n,n[1-2],n1x",
        "a1,b1,a2",
        "r[1-2]n[1-4],r3n1",
        "n[1-3]-ib0.site2",
        "10.0.[0-1].[1-254]",
    ],
)
def test_folds_back_to_the_same_text(text):
    assert fold(names(text)) == text


def test_fold_drops_repeats_and_takes_nothing():
    assert fold(["n1", "n2", "n1"]) == "n[1-2]"
    assert fold([]) == fold_numbers([]) == ""


def test_fold_numbers():
    assert fold_numbers(iter([7, 3, 1, 2, 2, 10, 9])) == "1-3,7,9-10"


numerals = st.sampled_from(["0", "00", "1", "01", "2", "02", "9", "09", "10", "010", "99", "100"])
similar_names = st.builds(
    str.format, st.sampled_from(["n", "{}", "n{}", "n{}x", "r{}n{}"]), numerals, numerals
)


@seeded
@given(st.lists(similar_names, min_size=1, max_size=40, unique=True))
def test_fold_keeps_names_order_and_padding(hosts):
    assert parse(fold(hosts)) == [(name, 1) for name in hosts]


@st.composite
def brackets(draw):
    width = draw(st.sampled_from([1, 3]))
    spans = draw(
        st.lists(st.tuples(st.integers(0, 110), st.integers(0, 4)), min_size=1, max_size=3)
    )
    return "[" + ",".join(f"{low:0{width}}-{low + more:0{width}}" for low, more in spans) + "]"


patterns = st.builds(
    str.format, st.sampled_from(["a", "n{}", "n{}-ib", "r{}c{}"]), brackets(), brackets()
)


@seeded
@given(st.lists(patterns, min_size=1, max_size=3).map(",".join))
def test_agrees_with_clustershell(text):
    theirs = NodeSet(text)
    assert set(names(text)) == set(theirs)
    assert set(names(str(theirs))) == set(theirs)
    assert set(NodeSet(fold(names(text)))) == set(theirs)


def test_import_is_light():
    result = python("import sys, tm._files.hostlist; print(*sys.modules)", check=True)
    assert not {"re", "typing", "dataclasses"} & set(result.stdout.split())


@pytest.fixture
def read(tmp_path):
    def read(data):
        (tmp_path / "hosts").write_bytes(data)
        return read_hostfile(str(tmp_path / "hosts")).hosts()

    return read


@pytest.mark.parametrize(
    "text",
    [
        "n1\nn1\nn2\nn2\nb\n",
        "n1\nn2\nb\nn1\nn2",
        "n1:2\nn2:2 binding=rr ifhn=n2-ib\nb:1\n",
        "n1 slots=2 max_slots=4\nn2\tmax-slots=2\nb slots = 1\n",
        "# caf\xe9 slots=9\n\n\t n[1-2] np=2 # two each\n \nb#last",
        "n1:2 , n2:2,\nb\n",
        "n1 2\nn2\t2 # two\nb 1\n",
        "n1 2 all.q@n1 UNDEFINED\nn2 2 all.q@n2 0,0:0,1\nb 1 long.q@b <NULL>\n",
    ],
)
@pytest.mark.parametrize("ending", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "latin-1", "utf-16"])
def test_host_file_forms(read, text, ending, encoding):
    assert read(text.replace("\n", ending).encode(encoding)) == [("n1", 2), ("n2", 2), ("b", 1)]


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        (b"b slots=0", "above 0"),
        (b"b slots=two", "above 0"),
        (b"b slots=4 max_slots=2", "more than max_slots"),
        (b"b:2 slots=2", "twice"),
        (b"b slots=1 slots=2", "twice"),
        (b"b colour=red", "unknown option 'colour=red'"),
        (b"b port=0", "1 to 65535"),
        (b"b port=65536", "1 to 65535"),
        (b"b port=22 port=23", "port is given twice"),
        (b"me@b user=you", "user is given twice"),
        (b"b user=-oProxyCommand", "start with '-'"),
        (b"b user=", "user is missing"),
        (b"b 4 slots=4", "twice"),
        (b"b 0", "above 0"),
        (b"b 4 c", "commas"),
        (b"b 4 c 2", "commas"),
        (b"b,4", "write b slots=4"),
        (b"a port=2222", "a is named twice"),
        (b"slots=2", "no host"),
        (b"b c", "commas"),
        (b"n[1-99999999999]", "limit"),
        (b"b:2000000", "limit"),
        (b"\x7fELF\0", "NUL"),
    ],
)
def test_host_file_errors_name_the_file_and_line(read, line, cause):
    with pytest.raises(UsageError, match=f"hosts, line 3: .*{cause}"):
        read(b"a\r\n\r\n" + line)


@pytest.mark.parametrize("data", [b"", b"\n# nothing\n"])
def test_host_file_without_hosts(read, data):
    with pytest.raises(UsageError, match="hosts names no hosts"):
        read(data)


def test_unreadable_host_file(tmp_path):
    with pytest.raises(UsageError, match=r"cannot read .*a\\nb: No such file"):
        read_hostfile(str(tmp_path / "a\nb"))
    with pytest.raises(UsageError, match="Is a directory"):
        read_hostfile(str(tmp_path))


def test_host_file_from_a_pipe():
    reader, writer = os.pipe()
    with open(reader), open(writer, "wb") as pipe:
        pipe.write(b"a\nb:2\n")
        pipe.close()
        assert read_hostfile(f"/dev/fd/{reader}").hosts() == [("a", 1), ("b", 2)]


@pytest.mark.parametrize(
    ("line", "cause"), [("a:1000", "slots"), ("", "too long"), ("#" * 9999, "too long")], ids=len
)
def test_endless_host_file(line, cause, monkeypatch):
    monkeypatch.setattr("tm._files.hostlist.hostfile._MAX_LINES", 50_000)
    with (
        subprocess.Popen(["yes", line], stdout=subprocess.PIPE) as source,
        pytest.raises(UsageError, match=cause),
    ):
        read_hostfile(f"/dev/fd/{source.stdout.fileno()}")


def test_ports_and_users(tmp_path):
    (tmp_path / "hosts").write_text("a port=2222 user=Ops\nme@b 2 PORT = 23\nc\nn[1-2] user=x\n")
    named = read_hostfile(str(tmp_path / "hosts"))
    assert named.hosts() == [("a", 1), ("me@b", 2), ("c", 1), ("n1", 1), ("n2", 1)]
    assert named.logins == {
        "a": ("Ops", 2222),
        "me@b": (None, 23),
        "n1": ("x", None),
        "n2": ("x", None),
    }


def test_a_colon_can_be_read_as_a_port():
    named = HostList(colon_is_port=True)
    named.add_text("a:2222,me@b:22,c")
    assert named.hosts() == [("a", 1), ("me@b", 1), ("c", 1)]
    assert named.logins == {"a": (None, 2222), "me@b": (None, 22)}
    assert named.port_like is None


@pytest.mark.parametrize(
    ("line", "doubtful"),
    [
        *((line, True) for line in ("a:1024", "a 2222", "me@a:22", "a:22 user=me", "a[1-2]:8022")),
        *(
            (line, False)
            for line in ("a:1023", "a:22", "me@a:23", "a slots=2222", "a 1024 port=22")
        ),
    ],
)
def test_counts_that_look_like_ports(tmp_path, line, doubtful):
    (tmp_path / "hosts").write_text(line)
    assert bool(read_hostfile(str(tmp_path / "hosts")).port_like) == doubtful
