"""Merging many tasks' output, however it is cut up and interleaved."""

import re

from hypothesis import example, given
from hypothesis import strategies as st

from tm._limits import MAX_LINE
from tm._output.lines import Lines

LETTERS = b"abc"


@st.composite
def writes(draw, endings):
    """(task, stream, bytes), where each task writes its own letter and line endings."""
    found = []
    for task, stream in draw(
        st.lists(st.tuples(st.integers(0, 2), st.sampled_from((1, 2))), max_size=12)
    ):
        symbols = st.sampled_from([LETTERS[task : task + 1], *endings])
        found.append((task, stream, b"".join(draw(st.lists(symbols, min_size=1, max_size=6)))))
    return found


def label(task, stream):
    return b"<%d>" % task


def merge(pieces, *options):
    shown = {1: b"", 2: b""}

    def write(stream, data):
        shown[stream] += data

    lines = Lines(write, *options)
    for piece in pieces:
        lines.add(*piece)
    for task in range(3):
        lines.end(task)
    lines.close()
    return shown


def written(pieces, task, stream):
    return b"".join(data for *source, data in pieces if source == [task, stream])


@given(writes([b"\n", b"\r", b"\r\n"]), st.booleans())
def test_without_labels_no_byte_is_added_or_dropped(pieces, unbuffered):
    for stream, shown in merge(pieces, None, unbuffered).items():
        assert sorted(shown) == sorted(b"".join(written(pieces, t, stream) for t in range(3)))


@given(writes([b"\n", b"\r", b"\r\n"]), st.booleans())
def test_one_tasks_output_is_unchanged(pieces, unbuffered):
    own = [piece for piece in pieces if piece[0] == 0]
    assert merge(own, None, unbuffered) == {n: written(own, 0, n) for n in (1, 2)}


@given(writes([b"\n", b"\r"]))
@example([(0, 1, b"a"), (1, 1, b"\r\nb\r")])
@example([(0, 1, b"a"), (1, 1, b"\r\nb\r"), (1, 1, b"b")])
def test_ended_lines_are_never_mixed(pieces):
    for shown in merge(pieces).values():
        *ended, _ = re.split(rb"[\r\n]", shown)
        assert all(len(set(line)) <= 1 for line in ended)


@given(writes([b"\n"]))
def test_each_line_is_whole_and_labelled_once(pieces):
    for stream, shown in merge(pieces, label).items():
        expected = [
            label(task, stream) + line + b"\n"
            for task in range(3)
            for line in written(pieces, task, stream).splitlines()
        ]
        assert sorted(shown.splitlines(keepends=True), key=lambda line: line[:3]) == expected


@given(writes([b"\n", b"\r", b"\r\n"]), st.booleans())
def test_text_is_always_under_its_own_label(pieces, unbuffered):
    for stream, shown in merge(pieces, label, unbuffered).items():
        assert all(re.fullmatch(rb"|<0>a*|<1>b*|<2>c*", line) for line in shown.splitlines())
        for task, letter in enumerate(LETTERS):
            assert shown.count(letter) == written(pieces, task, stream).count(letter)


@given(writes([b"\n", b"\r", b"\r\n"]), st.booleans())
def test_where_one_task_is_cut_does_not_matter(pieces, unbuffered):
    own = [piece for piece in pieces if piece[:2] == (0, 1)]
    whole = [(0, 1, written(own, 0, 1))] if own else []
    assert merge(own, label, unbuffered) == merge(whole, label)


def test_a_progress_bar_shows_at_once():
    shown = []
    lines = Lines(lambda _, data: shown.append(data), label)
    lines.add(0, 1, b"10%\r20%")
    lines.flush()
    assert shown == [b"<0>10%\r"]


def test_the_longest_line_stays_whole_and_a_longer_one_is_not_held():
    longest = b"a" * MAX_LINE
    assert merge([(0, 1, longest), (1, 1, b"b\n"), (0, 1, b"\n")])[1] == b"b\n" + longest + b"\n"
    shown = merge([(0, 1, longest), (0, 1, b"a"), (1, 1, b"b\n"), (0, 1, b"a\n")], label)[1]
    assert shown == b"<0>" + longest + b"a\n<1>b\n<0>a\n"


def test_a_crlf_that_is_cut_in_two_leaves_no_line_unlabelled():
    pieces = [(0, 1, b"a\r"), (1, 1, b"b\r"), (2, 1, b"c\n"), (0, 1, b"\n"), (1, 1, b"\nb\n")]
    assert merge(pieces, label)[1] == b"<0>a\r\n<1>b\r\n<2>c\n<1>b\n"


def test_progress_bars_on_a_terminal_share_a_line(monkeypatch):
    monkeypatch.setattr("tm._output.lines.SHOW_AFTER", 0)
    shown = []
    lines = Lines(lambda _, data: shown.append(data), terminals=(1, 2))
    for percent in (b"\r10%", b"\r20%"):
        lines.add(0, 2, percent)
        lines.add(1, 2, percent)
        lines.show_overdue()
        assert shown[-1].endswith(percent)
    assert b"\n" not in b"".join(shown)
