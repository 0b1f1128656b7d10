import os
import resource
import shutil
import signal
import stat
import struct
import subprocess
import tempfile
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext, suppress
from pathlib import Path

import psutil
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support import NOBODY, PATIENCE, until
from tm._errors import TMError, UsageError
from tm._files.copy.collector import Collector
from tm._files.copy.mode import mode_option
from tm._files.copy.packing import CHUNK_SIZE, pack, size
from tm._files.copy.program import Report
from tm._native import sister

ROOT = Path(__file__).parents[2]
READY = b"ready\n"
MAGIC = b"tm-copy 1\n"
ORIGIN, FILE, LINK, FOLDER, END = b"o", b"f", b"l", b"d", b"e"
PIECES, DATA, HOLE, DROP, HARD_LINK = b"p", b"c", b"z", b"x", b"h"
TREE = {"a": b"one", "empty": {}, "link": "a", "sub": {"b": b"two", "out": "/nowhere"}}


def build(path, spec):
    """Make a file from bytes, a link from a string, a folder from a dict."""
    if isinstance(spec, bytes):
        path.write_bytes(spec)
    elif isinstance(spec, str):
        path.symlink_to(spec)
    else:
        path.mkdir(exist_ok=True)
        for name, child in spec.items():
            build(path / name, child)
    return path


def contents(path):
    if path.is_symlink():
        return os.readlink(path)
    if path.is_dir():
        return {child.name: contents(child) for child in path.iterdir()}
    return path.read_bytes()


def snapshot(path):
    status = path.lstat()
    if stat.S_ISDIR(status.st_mode):
        inside = {child.name: snapshot(child) for child in path.iterdir()}
    else:
        inside = contents(path)
    return status.st_mode, status.st_mtime_ns, inside


def record(kind, name=b"", mode=0, size=0, content=b""):
    return (
        struct.pack("<cHqIHQ", kind, mode, 0, 0, len(name), size or len(content)) + name + content
    )


def remove(path):
    subprocess.run(["chmod", "-R", "u+rwx", path], check=True)
    subprocess.run(["rm", "-r", path], check=True)


def helper(*arguments, **options):
    pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
    return subprocess.Popen([sister.PATH, "copy", *map(str, arguments)], **pipes, **options)


class Receiver:
    """Raises TMError with what the program says if it fails."""

    def __init__(self, dest, mode=None):
        self.process = helper("receive", *mode_option(mode), dest)
        if self.process.stdout.readline() != READY:
            self.finish()

    def feed(self, data):
        with suppress(BrokenPipeError):
            os.write(self.process.stdin.fileno(), data)

    def finish(self):
        """Returns the warnings."""
        report = Report(os.fsdecode(self.process.communicate(timeout=PATIENCE)[1]))
        assert self.process.returncode == bool(report.errors)
        if report.errors:
            [error] = report.errors
            raise TMError(error)
        return report.warnings


def archive_of(*sources):
    return b"".join(pack(*map(str, sources)))


def receive(dest, data, step=CHUNK_SIZE, mode=None):
    receiver = Receiver(dest, mode)
    for start in range(0, len(data), step):
        receiver.feed(data[start : start + step])
    return receiver.finish()


def copy(src, dest, mode=None):
    return receive(dest, archive_of(src), mode=mode)


def mode_of(path):
    return stat.S_IMODE(path.stat().st_mode)


@pytest.fixture(scope="module")
def programs():
    """The real program and a faulty one, where an ordinary user can run them."""
    with tempfile.TemporaryDirectory(dir="/tmp") as folder:
        os.chmod(folder, 0o755)
        sources = [ROOT / "tests/unit/faulty_copy.c", *ROOT.glob("csrc/copy/*.c")]
        flags = ["-D_GNU_SOURCE", f"-I{ROOT}/csrc", *os.environ.get("CFLAGS", "").split()]
        subprocess.run(["cc", *flags, *sources, "-o", f"{folder}/faulty"], check=True)
        yield shutil.copy(sister.PATH, folder), f"{folder}/faulty"


@pytest.fixture
def fault(programs, monkeypatch):
    def inject(name):
        monkeypatch.setattr(sister, "PATH", programs[1])
        monkeypatch.setenv("FAULT", name)

    return inject


@pytest.fixture
def out(tmp_path):
    return build(tmp_path / "out", {})


@pytest.fixture
def home(programs, monkeypatch):
    """A folder, with the test running as an ordinary user, since modes do not bind root."""
    monkeypatch.setattr(sister, "PATH", programs[0])
    user = os.geteuid()
    os.seteuid(user or NOBODY)
    try:
        folder = tempfile.mkdtemp(dir="/tmp")
        yield Path(folder)
    finally:
        os.seteuid(user)
    remove(folder)


@pytest.fixture(params=["local", "like NFS"])
def any_file_system(request, fault):
    if request.param == "like NFS":
        fault("no rename flags")


file_names = (
    st.binary(min_size=1, max_size=6)
    .filter(lambda name: not set(name) & set(b"/\0") and name not in (b".", b".."))
    .map(os.fsdecode)
)
trees = st.recursive(
    st.binary(max_size=99),
    lambda children: st.dictionaries(file_names, children | file_names, max_size=4),
    max_leaves=12,
)


@settings(derandomize=True, deadline=None, database=None, max_examples=60)
@given(trees, st.integers(1, 200), st.randoms(use_true_random=False))
def test_round_trip_with_any_chunking(tree, step, rng):
    with tempfile.TemporaryDirectory() as folder:
        src = build(Path(folder, "src"), tree)
        for path in [src, *src.rglob("*")]:
            os.utime(path, ns=(0, rng.randrange(-(10**18), 2 * 10**18)), follow_symlinks=False)
            if not path.is_symlink():
                path.chmod(0o500 | rng.randrange(0o1000))
        data = archive_of(src)
        receive(Path(folder, "dest"), data, step)
        assert snapshot(Path(folder, "dest")) == snapshot(src)
        assert sorted(os.listdir(folder)) == ["dest", "src"]
        assert size(str(src)) == len(data)


def test_chunks_are_full_and_memory_is_flat(tmp_path, out):
    src = build(tmp_path / "src", {str(number): b"x" for number in range(200)})
    (src / "0").write_bytes(bytes(32 << 20))
    receiver = Receiver(str(out))
    memory = psutil.Process(receiver.process.pid).memory_info
    before = memory().rss
    lengths = []
    tracemalloc.start()
    try:
        for chunk in pack(str(src)):
            lengths.append(len(chunk))
            receiver.feed(chunk)
        assert tracemalloc.get_traced_memory()[1] < 4 << 20
        assert memory().rss - before < 4 << 20
    finally:
        tracemalloc.stop()
    receiver.finish()
    assert set(lengths[:-1]) == {CHUNK_SIZE}
    assert snapshot(out / "src") == snapshot(src)


def test_deeper_than_the_recursion_limit(home):
    for depth in range(1100):
        os.mkdir(f"{home}/src" + "/d" * depth)
    copy(home / "src", home / "dest")
    assert os.listdir(f"{home}/dest" + "/d" * 1099) == []


@pytest.mark.parametrize("spec", [b"data", TREE])
def test_src_itself_is_followed(tmp_path, out, spec):
    build(tmp_path, {"real": spec, "alias": "real"})
    copy(tmp_path / "alias", out)
    assert contents(out) == {"alias": spec}


@pytest.mark.parametrize("src_ending", ["", "/"])
@pytest.mark.parametrize("dest_ending", ["", "/"])
def test_goes_inside_an_existing_folder(tmp_path, out, src_ending, dest_ending):
    copy(f"{build(tmp_path / 'src', TREE)}{src_ending}", f"{out}{dest_ending}")
    assert contents(out) == {"src": TREE}


@pytest.mark.parametrize("src_ending", ["/.", "/./", "/sub/.."])
def test_only_contents_go_into_a_folder_that_keeps_its_mode(tmp_path, out, src_ending):
    out.chmod(0o1770)
    copy(f"{build(tmp_path / 'src', TREE)}{src_ending}", out)
    assert (contents(out), out.stat().st_mode & 0o7777) == (TREE, 0o1770)


@pytest.mark.parametrize("spec", [b"data", TREE])
@pytest.mark.parametrize(("dest", "name"), [("no/such/x", "x"), ("no/such/", "src")])
def test_missing_parents_are_made_only_for_a_whole_copy(tmp_path, out, spec, dest, name):
    data = archive_of(build(tmp_path / "src", spec))
    with pytest.raises(TMError, match="cut short"):
        receive(f"{out}/{dest}", data[:-1])
    assert contents(out) == {}
    receive(f"{out}/{dest}", data)
    assert contents(out) == {"no": {"such": {name: spec}}}


@pytest.mark.parametrize(
    ("dest", "cause"),
    [
        ("file/", "Not a directory"),
        ("file/no/x", "Not a directory"),
        ("broken", "broken: is a link that leads nowhere"),
        ("broken/x", "broken: is a link that leads nowhere"),
        ("loop", "Too many levels"),
        ("x/" * 3000, "too long"),
    ],
    ids=lambda text: text[:12],
)
def test_a_dest_of_no_use(out, dest, cause):
    build(out, {"file": b"", "broken": "nowhere", "loop": "loop"})
    with pytest.raises(TMError, match=cause):
        Receiver(f"{out}/{dest}")


def test_replaces_a_file_only_at_the_end(tmp_path, out):
    src = build(tmp_path / "src", b"new")
    src.chmod(0o6751)
    dest = build(out / "dest", b"old")
    os.utime(dest, ns=(0, src.stat().st_mtime_ns))
    dest.chmod(0o751)
    receiver = Receiver(str(dest))
    receiver.feed(archive_of(src))
    assert contents(dest) == b"old"
    receiver.finish()
    assert contents(out) == {"dest": b"new"}
    assert stat.S_IMODE(dest.stat().st_mode) == 0o751


@pytest.mark.parametrize("extras", [{}, {"mine": b"keep", "sub": {"own": {"x": b"keep"}}}])
def test_updates_a_read_only_copy_and_keeps_what_else_is_there(home, any_file_system, extras):
    src = build(home / "src", TREE)
    old = build(build(home / "out", {}) / "src", {"a": b"old", "sub": {"b": "a"}})
    build(old, extras)
    for path in (src, src / "sub", old, old / "sub", old / "a"):
        path.chmod(0o555)
    copy(src, home / "out")
    expected = build(build(home / "expected", TREE), extras)
    assert contents(home / "out") == {"src": contents(expected)}
    assert snapshot(old)[:2] == snapshot(src)[:2]
    assert snapshot(old / "sub")[:2] == snapshot(src / "sub")[:2]


def test_a_folder_made_just_before_the_rename_is_merged_into(home, fault):
    src = build(home / "src", TREE)
    (src / "sub").chmod(0o500)
    fault("late folder")
    copy(src, home / "dest")
    assert (contents(home / "dest"), mode_of(home / "dest")) == (TREE, 0o710)


def test_updates_a_folder_whose_parent_is_read_only(home):
    build(home, {"src": TREE, "out": {"src": {"a": b"old"}}})
    (home / "out").chmod(0o555)
    copy(home / "src", home / "out")
    assert snapshot(home / "out" / "src") == snapshot(home / "src")


@pytest.mark.parametrize(
    ("new", "old"),
    [
        (b"file", {"x": b"keep"}),
        (TREE, b"keep"),
        (TREE, "../elsewhere"),
        (TREE, {"a": {"x": b"keep"}}),
        (TREE, {"a": b"old", "sub": "../../elsewhere"}),
    ],
)
def test_a_clash_of_kinds_changes_nothing(tmp_path, out, new, old):
    before = contents(build(tmp_path, {"src": new, "elsewhere": {}, "out": {"src": old}}))
    with pytest.raises(TMError, match="cannot replace"):
        copy(tmp_path / "src", out)
    assert contents(tmp_path) == before


def test_a_link_in_the_way_is_replaced_not_followed(tmp_path, out):
    build(tmp_path, {"src": b"new", "other": b"keep", "out": {"src": "../other"}})
    [warning] = copy(tmp_path / "src", out)
    assert "out/src: this link was replaced" in warning
    assert contents(tmp_path) == {"src": b"new", "other": b"keep", "out": {"src": b"new"}}


def test_a_special_file_is_neither_replaced_nor_sent(tmp_path, out):
    os.mkfifo(out / "pipe")
    with pytest.raises(TMError, match="cannot replace a pipe"):
        copy(build(tmp_path / "src", b""), out / "pipe")
    with pytest.raises(TMError, match="out/pipe: cannot copy a pipe"):
        archive_of(out)


@pytest.mark.parametrize("spec", [b"data", TREE])
@pytest.mark.parametrize("same_kernel", [True, False])
def test_dest_is_src(out, spec, same_kernel):
    src = build(out / "src", spec)
    data = archive_of(src)
    if not same_kernel:
        boot = Path("/proc/sys/kernel/random/boot_id").read_bytes().strip()
        assert boot in data
        data = data.replace(boot, b"0" * len(boot))
    before = snapshot(src), src.stat().st_ino
    for dest in (src, out):
        receive(dest, data)
        assert (snapshot(src), src.stat().st_ino) == before
        assert os.listdir(out) == ["src"]


def test_src_path_on_a_host_with_an_older_copy(out):
    src = build(out / "src", TREE)
    data = archive_of(src)
    remove(str(src))
    receive(build(src, {"a": b"old"}), data)
    assert contents(out) == {"src": TREE}


def test_dest_inside_src_does_not_feed_itself(tmp_path):
    src = build(tmp_path / "src", {"big": bytes(2 * CHUNK_SIZE), "sub": {}})
    before = contents(src)
    receiver = Receiver(str(src / "sub"))
    for chunk in pack(str(src)):
        receiver.feed(chunk)
    receiver.finish()
    assert contents(src / "sub") == {"src": before}


@pytest.mark.parametrize("spec", [b"data", TREE])
def test_a_slow_host_does_not_nest(tmp_path, out, spec):
    data = archive_of(build(tmp_path / "src", spec))
    for receiver in [Receiver(str(out / "dest")) for _ in range(3)]:
        receiver.feed(data)
        receiver.finish()
    assert contents(out) == {"dest": spec}


@pytest.mark.parametrize("old", [None, {"a": b"old"}, {"a": b"old", "mine": b"keep"}])
def test_many_hosts_at_the_same_moment(tmp_path, out, old):
    tree = {**TREE, "many": {str(number): {"x": b"x"} for number in range(30)}}
    data = archive_of(build(tmp_path / "src", tree))
    if old:
        build(out / "src", old)
    hosts = [helper("receive", out if old else out / "src") for _ in range(8)]
    for host in hosts:
        assert host.stdout.readline() == READY
        host.stdin.write(data)
        host.stdin.flush()
    for host in hosts:
        host.stdin.close()
    for host in hosts:
        with host:
            assert (host.stderr.read(), host.wait()) == (b"", 0)
    assert contents(out) == {"src": {**(old or {}), **tree}}


def folder(name, *items):
    return record(FOLDER, name, 0o555) + b"".join(items) + record(END)


def file(name):
    return record(FILE, name, 0o644, content=b"bad")


def link(name, target):
    return record(LINK, name, content=target)


BAD_ITEMS = {
    "root named ..": folder(b"..", file(b"x")),
    "root with a path": file(b"../x"),
    "root without a name": folder(b"", file(b"x")),
    "root is a link": link(b"x", b".."),
    "two roots": file(b"x") + file(b"y"),
    "no root": b"",
    "dot dot": folder(b"t", folder(b"..", folder(b"..", file(b"x")))),
    "absolute": folder(b"t", file(b"/missing/x")),
    "NUL in a name": folder(b"t", file(b"x\0")),
    "NUL in a link": folder(b"t", link(b"x", b"\0")),
    "path through a link": folder(b"t", link(b"l", b"../.."), file(b"l/x")),
    "folder over a link": folder(b"t", link(b"l", b"../.."), folder(b"l", file(b"x"))),
    "file over a link": folder(b"t", link(b"l", b"../../x"), file(b"l")),
    "repeated name": folder(b"t", file(b"x"), file(b"x")),
    "long name": folder(b"t", file(b"x" * 999)),
    "huge link": folder(b"t", record(LINK, b"l", size=1 << 60)),
    "bad mode": record(FILE, b"x", 0o177777),
    "unknown kind": folder(b"t", record(b"?")),
    "hard link to what comes later": folder(b"t", record(HARD_LINK, b"x", size=1)),
    "root is a hard link": record(HARD_LINK, b"x"),
    "hard link to a folder": folder(b"t", record(HARD_LINK, b"x", size=0)),
    "hard link to a link": folder(b"t", link(b"l", b".."), record(HARD_LINK, b"x", size=1)),
    "data outside a file": folder(b"t", record(DATA, content=b"x")),
    "drop outside a file": folder(b"t", file(b"x"), record(DROP)),
    "endless hole": record(PIECES, b"x") + 2 * record(HOLE, size=(1 << 63) - 1) + record(END),
    "data after the end": file(b"x") + record(END),
}


@pytest.mark.parametrize("kind", BAD_ITEMS)
def test_bad_archives_write_nothing(tmp_path, out, kind):
    with pytest.raises(TMError) as caught:
        receive(out, MAGIC + record(ORIGIN) + BAD_ITEMS[kind] + record(END))
    assert str(caught.value).isprintable()
    assert contents(tmp_path) == {"out": {}}


@pytest.mark.parametrize("spec", [b"data", TREE])
def test_truncation_anywhere_is_noticed(tmp_path, out, spec):
    data = archive_of(build(tmp_path / "src", spec))
    descriptors = os.listdir("/proc/self/fd")
    for length in range(len(data)):
        with pytest.raises(TMError, match="cut short"):
            receive(out, data[:length])
        assert contents(out) == {}
    assert len(os.listdir("/proc/self/fd")) <= len(descriptors)


def test_failure_at_the_last_step_clears_read_only_folders(home, fault):
    src = build(home / "src", TREE)
    (src / "sub").chmod(0o500)
    fault("no room to rename")
    with pytest.raises(TMError, match="dest: No space left"):
        copy(src, home / "dest")
    assert os.listdir(home) == ["src"]


def change_while_read(log, new_size):
    """Returns the archive of its folder, and the errors."""
    with helper("send", log.parent) as sender:
        # It cannot get further than a pipe holds.
        data = sender.stdout.read(CHUNK_SIZE)
        os.truncate(log, new_size)
        return data + sender.stdout.read(), sender.stderr.read().decode(), sender.wait()


def test_a_file_that_grows_arrives_as_it_was(tmp_path, out):
    before = {"log": os.urandom(16 * CHUNK_SIZE)}
    data, *failure = change_while_read(build(tmp_path / "src", before) / "log", 99 * CHUNK_SIZE)
    receive(out, data)
    assert (contents(out), failure) == ({"src": before}, ["", 0])


def test_a_file_that_shrinks_is_left_out(tmp_path, out):
    log = build(tmp_path / "src", {"log": bytes(16 * CHUNK_SIZE), "rest": b"x"}) / "log"
    data, *failure = change_while_read(log, CHUNK_SIZE)
    assert failure == [f"{log}: its size changed while it was read\n", 1]
    receive(build(out, {"src": {"log": b"old"}}), data)
    assert contents(out) == {"src": {"log": b"old", "rest": b"x"}}


def test_packing_fails_if_a_file_shrinks(tmp_path):
    src = build(tmp_path / "log", bytes(16 * CHUNK_SIZE))
    chunks = pack(str(src))
    next(chunks)
    os.truncate(src, CHUNK_SIZE)
    with pytest.raises(TMError, match="log: its size changed"):
        list(chunks)


@pytest.mark.parametrize("name", ["a", "sub"])
def test_unreadable_src(home, name):
    src = build(home / "src", TREE)
    (src / name).chmod(0)
    with pytest.raises(UsageError, match=f"src/{name}: Permission denied"):
        size(str(src))
    with pytest.raises(TMError, match=f"src/{name}: Permission denied"):
        archive_of(src)


def test_missing_src(tmp_path):
    with pytest.raises(UsageError, match=r"a\\nb: No such file"):
        size(str(tmp_path / "a\nb"))


def test_helpers_replace_host(tmp_path, out):
    build(tmp_path / "n1.in", TREE)
    env = {**os.environ, "TM_HOST": "n1"}
    data, _ = helper("send", tmp_path / "{host}.in", env=env).communicate()
    receiver = helper("receive", out / "{host}.out", env=env)
    assert (receiver.communicate(data), receiver.returncode) == ((READY, b""), 0)
    assert contents(out) == {"n1.out": TREE}


@pytest.mark.parametrize("inner", ["", "/big"])
def test_full_disk(tmp_path, out, inner):
    data = archive_of(f"{build(tmp_path / 'src', {**TREE, 'big': bytes(1 << 20)})}{inner}")
    receiver = helper("receive", out / "dest")
    assert receiver.stdout.readline() == READY
    resource.prlimit(receiver.pid, resource.RLIMIT_FSIZE, (1000, 1000))
    _, message = receiver.communicate(data)
    assert message.decode() == f"{out}/dest{'' if inner else '/big'}: File too large\n"
    assert (receiver.returncode, contents(out)) == (1, {})


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT, signal.SIGHUP])
def test_signals_clean_up(tmp_path, out, number):
    data = archive_of(build(tmp_path / "src", {"big": bytes(4 << 20)}))
    with helper("receive", out) as receiver:
        # This is more than a pipe holds, so the receiver has begun by the time it returns.
        receiver.stdin.write(data[:-100])
        receiver.stdin.flush()
        assert len(os.listdir(out)) == 1
        receiver.send_signal(number)
        assert (receiver.wait(), receiver.stderr.read()) == (128 + number, b"")
    assert contents(out) == {}


def test_the_format_of_small_files_folders_and_links(tmp_path):
    src = build(tmp_path / "t", {"l": "x", "x": b"bad"})
    for path, mode in [(src / "x", 0o644), (src, 0o555)]:
        path.chmod(mode)
    for path in (src / "l", src / "x", src):
        os.utime(path, (0, 0), follow_symlinks=False)
    data = archive_of(src)
    items = folder(b"t", record(LINK, b"l", 0o777, content=b"x"), file(b"x"))
    assert data.startswith(MAGIC + ORIGIN) and data.endswith(items + record(END))


def test_a_later_source_cannot_write_through_an_earlier_ones_link(tmp_path, out):
    origin = record(ORIGIN, b".", 1)
    items = folder(b"t", link(b"l", b"..")), folder(b"t", folder(b"l", file(b"x")))
    with pytest.raises(TMError, match="cannot replace a link"):
        receive(out, MAGIC + b"".join(origin + item for item in items) + record(END))
    assert contents(tmp_path) == {"out": {"l": ".."}}


@pytest.mark.parametrize("path", ["/proc/version", "/sys/devices/system/cpu/possible"])
def test_a_file_that_misstates_its_size(out, path):
    copy(path, out / "x")
    assert contents(out / "x") == Path(path).read_bytes()


@pytest.mark.parametrize("places", [[], [0], [5 << 20, 100 << 20], [(200 << 20) - 4]])
def test_holes_are_kept(tmp_path, out, places):
    with open(tmp_path / "sparse", "wb") as sparse:
        sparse.truncate(200 << 20)
        for place in places:
            os.pwrite(sparse.fileno(), b"data", place)
    data = archive_of(tmp_path / "sparse")
    assert size(str(tmp_path / "sparse")) == len(data) < 1 << 20
    receive(out, data)
    assert (out / "sparse").stat().st_blocks * 512 < 1 << 20
    subprocess.run(["cmp", tmp_path / "sparse", out / "sparse"], check=True)


def linked_tree(path):
    build(path, {"a": b"one", "other": b"one", "sub": {}})
    os.link(path / "a", path / "sub/b")
    return path


@pytest.mark.parametrize("old", ["none", "split", "stale"])
def test_hard_links_are_kept(tmp_path, out, any_file_system, old):
    src = linked_tree(tmp_path / "src")
    if old == "split":
        shutil.copytree(src, out / "src")
    elif old == "stale":
        build(out, {"src": {"a": b"old"}})
    copy(src, out)
    assert snapshot(out / "src") == snapshot(src) and os.listdir(out) == ["src"]
    assert (out / "src/a").samefile(out / "src/sub/b")
    assert (out / "src/other").stat().st_nlink == 1


def test_hard_links_between_sources_are_kept(tmp_path, out):
    src = linked_tree(tmp_path / "src")
    os.link(src / "a", src / "c")
    receive(out, archive_of(*(src / name for name in ("other", "a", "sub", "c"))))
    assert contents(out) == contents(src)
    assert [(out / name).stat().st_nlink for name in ("other", "a", "sub/b", "c")] == [1, 3, 3, 3]


def test_a_source_that_is_in_place_stays_and_serves_a_later_link(tmp_path, out):
    os.link(build(out / "a", b"one"), tmp_path / "b")
    receive(out, archive_of(out / "a", tmp_path / "b"))
    assert contents(out) == {"a": b"one", "b": b"one"} and (out / "a").samefile(tmp_path / "b")


def test_keep_opens_up_no_file_through_a_hard_link(tmp_path, out):
    dest = build(out / "src", {"a": b"old", "sub": {"b": b"old"}})
    (dest / "a").chmod(0o600)
    (dest / "sub/b").chmod(0o644)
    copy(linked_tree(tmp_path / "src"), out, "keep")
    assert (contents(dest / "a"), mode_of(dest / "a")) == (b"one", 0o600)


def test_hard_links_become_copies_where_there_are_none(tmp_path, out, fault):
    fault("no hard links")
    copy(linked_tree(tmp_path / "src"), out)
    assert snapshot(out / "src") == snapshot(tmp_path / "src")


def test_a_link_as_dest_has_its_target_replaced(tmp_path, out):
    build(
        tmp_path, {"src": b"new", "real": b"old", "out": {"first": "second", "second": "../real"}}
    )
    assert copy(tmp_path / "src", out / "first") == []
    assert contents(out) == {"first": "second", "second": "../real"}
    assert contents(tmp_path / "real") == b"new"


def test_the_next_copy_removes_only_what_a_dead_one_left(tmp_path, out):
    data = archive_of(build(tmp_path / "src", TREE))
    dead, alive = Receiver(out / "dead"), Receiver(out / "alive")
    for receiver in (dead, alive):
        receiver.feed(data[:-1])
    until(lambda: len(os.listdir(out)) == 2, "both to begin")
    with dead.process:
        dead.process.kill()
    # As from another host that shares the folder.
    foreign = build(out / f".tm-copy-{'1' * 24}{dead.process.pid:08x}00000001", {})
    receive(out / "next", data)
    alive.feed(data[-1:])
    alive.finish()
    assert contents(out) == {"alive": TREE, "next": TREE, foreign.name: {}}


def test_several_sources_go_inside_dest(tmp_path, out):
    build(tmp_path, {"file": b"x", "tree": TREE, "more": {"m": b"y"}})
    receive(out / "new", archive_of(tmp_path / "file", tmp_path / "tree", f"{tmp_path}/more/."))
    assert contents(out) == {"new": {"file": b"x", "tree": TREE, "m": b"y"}}


def test_several_sources_need_a_folder_and_names_of_their_own(tmp_path, out):
    build(tmp_path, {"a": b"", "b": b"", "out": {"a": b"keep"}})
    with pytest.raises(TMError, match="Not a directory"):
        receive(out / "a", archive_of(tmp_path / "a", tmp_path / "b"))
    assert contents(out) == {"a": b"keep"}
    with pytest.raises(UsageError, match="out/a: an earlier source has the same name"):
        size(str(tmp_path / "a"), str(out / "a"))


@pytest.mark.parametrize(
    ("mode", "replaced", "new"),
    [
        ("640", 0o640, 0o640),
        (0o4755, 0o4755, 0o4755),
        ("u+x,go-r", 0o700, 0o700),
        ("a=r,g+w", 0o464, 0o464),
        ("keep", 0o600, 0o644),
    ],
)
def test_modes(tmp_path, out, any_file_system, mode, replaced, new):
    src = build(tmp_path / "src", {"replaced": b"new", "new": b"new"})
    for path in src.iterdir():
        path.chmod(0o644)
    dest = build(out / "src", {"replaced": b"old"})
    (dest / "replaced").chmod(0o600)
    assert copy(src, out, mode) == []
    assert contents(dest) == contents(src)
    assert [mode_of(dest / name) for name in ("replaced", "new", "")] == [
        replaced,
        new,
        mode_of(src),
    ]


@pytest.mark.parametrize("mode", ["", "8", "77777", "u+q", "u+x,", -1, True, 1.5, b"644"])
def test_bad_modes(mode):
    with pytest.raises(UsageError, match="a mode is"):
        mode_option(mode)


@pytest.mark.parametrize(("old", "is_wider"), [(0o600, True), (0o640, True), (0o666, False)])
def test_making_a_file_more_readable_gets_a_warning(tmp_path, out, old, is_wider):
    build(tmp_path / "src", b"new").chmod(0o644)
    build(out / "src", b"old").chmod(old)
    warnings = copy(tmp_path / "src", out)
    assert [f"(mode 644, was {old:o}); --mode keep" in line for line in warnings] == [
        True
    ] * is_wider


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can give a file away")
def test_keep_keeps_the_owner_too(tmp_path, out):
    os.chown(build(out / "src", b"old"), NOBODY, NOBODY)
    copy(build(tmp_path / "src", b"new"), out, "keep")
    status = (out / "src").stat()
    assert (contents(out), status.st_uid, status.st_gid) == ({"src": b"new"}, NOBODY, NOBODY)


def test_a_tilde_is_the_home(tmp_path, out):
    data = archive_of(build(tmp_path / "src", b"x"))
    options = {"env": {**os.environ, "HOME": str(out)}, "cwd": tmp_path}
    assert helper("receive", "~/x", **options).communicate(data) == (READY, b"")
    assert b"no such user" in helper("receive", "~no-such-user/x", **options).communicate(data)[1]
    assert contents(tmp_path) == {"src": b"x", "out": {"x": b"x"}}


# Existing folders

as_root = pytest.mark.skipif(os.geteuid() != 0, reason="only root can give a file away")
ACCESS_ACL, DEFAULT_ACL = "system.posix_acl_access", "system.posix_acl_default"


def set_acl(path, kind):
    """u::rwx, u:4321:r-x, g::---, m::r-x, o::---"""
    entries = [(1, 7, -1), (2, 5, 4321), (4, 0, -1), (16, 5, -1), (32, 0, -1)]
    try:
        os.setxattr(path, kind, b"\2\0\0\0" + b"".join(struct.pack("<HHi", *e) for e in entries))
    except OSError as error:
        pytest.skip(f"no ACLs here: {error}")


def access(path):
    status = path.stat()
    acls = {name: os.getxattr(path, name) for name in os.listxattr(path) if "acl" in name}
    return status.st_mode, status.st_uid, status.st_gid, acls


@pytest.mark.parametrize("mode", [None, "600", "keep"])
@pytest.mark.parametrize("contents_only", [False, True])
def test_an_existing_folder_stays_what_it_is(tmp_path, out, mode, contents_only):
    src = build(tmp_path / "src", TREE)
    dest = build(out / "src", {"a": b"old", "empty": {}, "sub": {"b": b"old"}})
    folders = [dest, dest / "sub", dest / "empty"]
    for path, bits in zip(folders, (0o2770, 0o700, 0o1777), strict=True):
        if os.geteuid() == 0:
            os.chown(path, NOBODY, NOBODY)
        path.chmod(bits)
    before = [(path.stat().st_ino, access(path)) for path in folders]
    copy(*((f"{src}/.", dest) if contents_only else (src, out)), mode)
    assert contents(out) == {"src": TREE}
    assert [(path.stat().st_ino, access(path)) for path in folders] == before


def test_folders_keep_their_acls_and_new_files_inherit_as_under_cp(tmp_path):
    src = build(tmp_path / "src", {"sub": {"file": b"x", "new": {"deep": b"y"}}, "plain": b"z"})
    for path in src.rglob("*"):
        path.chmod(0o750 if path.is_dir() else 0o640)
    ours, theirs = (build(tmp_path / name, {"sub": {}}) for name in ("ours", "theirs"))
    for shared in (ours / "sub", theirs / "sub"):
        if os.geteuid() == 0:
            os.chown(shared, -1, NOBODY)
        shared.chmod(0o2770)
        set_acl(shared, ACCESS_ACL)
        set_acl(shared, DEFAULT_ACL)
    copy(f"{src}/.", ours)
    subprocess.run(["cp", "-r", f"{src}/.", theirs], check=True, umask=0o022)
    for name in ("sub", "sub/file", "sub/new", "sub/new/deep", "plain"):
        assert access(ours / name) == access(theirs / name), name


def test_keep_keeps_an_acl_and_adds_none(tmp_path, out):
    src = build(tmp_path / "src", {"with": b"new", "without": b"new"})
    dest = build(out / "src", {"with": b"old", "without": b"old"})
    set_acl(dest / "with", ACCESS_ACL)
    set_acl(dest, DEFAULT_ACL)
    before = access(dest / "with"), access(dest / "without")
    assert copy(src, out, "keep") == []
    assert (access(dest / "with"), access(dest / "without")) == before
    assert contents(dest) == contents(src)


@as_root
def test_a_file_that_another_group_can_read_now_gets_a_warning(tmp_path, out):
    for path in (build(tmp_path / "src", b"new"), build(out / "src", b"old")):
        path.chmod(0o640)
    os.chown(out / "src", 0, NOBODY)
    [warning] = copy(tmp_path / "src", out)
    assert f"more users can read it now (group {os.getegid()}, was {NOBODY})" in warning


def test_mount_points_are_merged_into(tmp_path):
    if subprocess.run(["unshare", "-rm", "true"], capture_output=True).returncode:
        pytest.skip("no mount namespaces here")
    src = linked_tree(tmp_path / "src")
    build(tmp_path, {"real": {"a": b"old", "sub": {}}, "dest": {}})
    script = """mount --bind real dest && mount -t tmpfs none dest/sub &&
        "$0" copy send src/. | "$0" copy receive dest && diff -r src dest"""
    subprocess.run(["unshare", "-rm", "sh", "-c", script, sister.PATH], cwd=tmp_path, check=True)
    assert contents(tmp_path / "real") == {**contents(src), "sub": {}}


@as_root
def test_another_users_folder_is_an_obstacle_only_if_it_needs_a_change(home):
    src = build(home / "src", TREE)
    copy(src, build(home / "out", {}))
    os.seteuid(0)
    os.chown(home / "out/src/sub", 0, 0)
    os.seteuid(NOBODY)
    copy(build(src, {"a": b"second"}), home / "out")
    with pytest.raises(TMError, match="out/src/sub: Permission denied"):
        copy(build(src, {"a": b"third", "sub": {"b": b"third"}}), home / "out")
    assert contents(home / "out/src") == {**TREE, "a": b"second"}


def test_many_hosts_leave_a_read_only_folder_read_only(home):
    tree = {str(number): b"new" for number in range(40)}
    data = archive_of(build(home / "src", tree))
    dest = build(home, {"out": {"src": dict.fromkeys(tree, b"old")}}) / "out/src"
    dest.chmod(0o555)
    hosts = [Receiver(home / "out") for _ in range(4)]
    for host in hosts:
        host.feed(data)
    with ThreadPoolExecutor(len(hosts)) as pool:
        list(pool.map(Receiver.finish, hosts))
    assert (contents(dest), mode_of(dest)) == (tree, 0o555)


def test_more_folders_and_sources_than_descriptors(tmp_path, out):
    tree = {str(number): {"sub": {"x": b"x"}} for number in range(100)}
    data = archive_of(*build(tmp_path / "src", tree).iterdir())
    receiver = Receiver(build(out, {name: {"sub": {}} for name in tree}))
    resource.prlimit(receiver.process.pid, resource.RLIMIT_NOFILE, (50, 50))
    receiver.feed(data)
    receiver.finish()
    assert contents(out) == tree


# Other users


def begin_copy(src, dest, last):
    """Returns a receiver that has staged up to the file `last`, and the rest of its archive."""
    data = archive_of(src)
    cut = data.rindex(last.encode()) + len(last)
    receiver = Receiver(dest)
    receiver.feed(data[:cut])
    until(lambda: list(dest.rglob(last)), "the copy to begin")
    return receiver, data[cut:]


def test_scratch_is_private_until_it_is_installed(tmp_path, out):
    src = build(tmp_path / "src", {"a": b"x", "sub": {"b": b"y", "last": b"z"}})
    for path in src.rglob("*"):
        path.chmod(0o777)
    receiver, rest = begin_copy(f"{src}/.", out, "last")
    assert sorted(mode_of(path) for path in out.rglob("*")) == [0o600] * 3 + [0o700] * 2
    receiver.feed(rest)
    receiver.finish()
    assert [mode_of(path) for path in out.rglob("*")] == [0o777] * 4


@pytest.mark.parametrize("swapped", [".tm-copy-*", "src", "src/.tm-copy-*", "src/sub"])
@pytest.mark.parametrize("folders", [1, 50])
def test_a_link_put_in_during_the_copy_redirects_nothing(tmp_path, out, swapped, folders):
    # With many folders, the receiver has to open the first ones again.
    many = {f"m{number}": {"x": b"x"} for number in range(folders)}
    tree = {"a": b"x", **many, "new": {"last": b"y"}, "sub": {"b": b"z"}, "z": b"z"}
    src, victim = build(tmp_path / "src", tree), build(tmp_path / "victim", {"sub": {}, "z": b""})
    if swapped.startswith("src"):
        build(out, {"src": {"sub": {}}})
    before = snapshot(victim)
    receiver, rest = begin_copy(src, out, "last")
    [path] = out.glob(swapped)
    path.rename(tmp_path / "moved")
    path.symlink_to(victim)
    receiver.feed(rest)
    with suppress(TMError):
        receiver.finish()
    assert snapshot(victim) == before


def test_a_folder_renamed_to_pass_for_scratch_is_not_emptied(tmp_path, out):
    src = build(tmp_path / "src", {"last": b"x"})
    receiver, _ = begin_copy(src, out, "last")
    with receiver.process:
        receiver.process.kill()
    [scratch] = out.iterdir()
    remove(scratch)
    build(scratch, {"precious": b"keep"}).chmod(0o700)
    copy(src, out)
    assert contents(scratch) == {"precious": b"keep"}


def test_a_link_put_in_during_the_reading_leaks_nothing(tmp_path):
    src = build(tmp_path / "src", {"sub": {"a": bytes(16 * CHUNK_SIZE), "b": b"public"}})
    build(tmp_path / "private", {"b": b"classified"})
    with helper("send", src) as sender:
        sender.stdout.read(CHUNK_SIZE)
        (src / "sub").rename(tmp_path / "moved")
        (src / "sub").symlink_to(tmp_path / "private")
        rest = sender.stdout.read()
    assert b"public" in rest and b"classified" not in rest


@as_root
@pytest.mark.parametrize(
    ("link_owner", "folder_owner", "folder_mode", "target_owner", "is_followed"),
    [
        (NOBODY, 0, 0o1777, 0, False),
        (NOBODY, NOBODY, 0o755, 0, False),
        (0, NOBODY, 0o755, 0, False),
        (0, 0, 0o777, 0, False),
        (0, 0, 0o1777, 0, True),
        (NOBODY, NOBODY, 0o775, NOBODY, True),
        (4321, 4321, 0o755, 0, True),
    ],
)
def test_which_links_root_follows(
    tmp_path, out, monkeypatch, link_owner, folder_owner, folder_mode, target_owner, is_followed
):
    monkeypatch.setenv("SUDO_UID", "4321")
    src, target = build(tmp_path / "src", b"new"), build(tmp_path / "target", {"x": b"old"})
    build(out, {"folder": "../target", "file": "../target/x"}).chmod(folder_mode)
    for path in out.iterdir():
        os.lchown(path, link_owner, -1)
    for path, owner in [(out, folder_owner), (target, target_owner), (target / "x", target_owner)]:
        os.chown(path, owner, -1)
    refusal = pytest.raises(TMError, match=f"could have put this link here.*: {target}")
    for path in (out / "file", out / "folder/x"):
        with nullcontext() if is_followed else refusal:
            copy(src, path, "keep")
        with nullcontext() if is_followed else refusal:
            archive_of(path)
    assert contents(target) == {"x": b"new" if is_followed else b"old"}
    matched, _ = helper("send", "--glob", out / "fil*").communicate()
    assert (contents(target / "x") in matched) == is_followed


@as_root
def test_another_users_link_does_not_lead_to_our_own_files(home):
    build(home, {"src": b"new", "mine": b"keep", "inward": "mine", "outward": "/proc/version"})
    os.seteuid(0)
    for name in ("inward", "outward"):
        os.lchown(home / name, 4321, -1)
    os.seteuid(NOBODY)
    with pytest.raises(TMError, match="could have put this link here"):
        copy(home / "src", home / "inward")
    assert contents(home / "mine") == b"keep"
    assert Path("/proc/version").read_bytes() in archive_of(home / "outward")


def test_a_source_may_name_a_descriptor(out):
    with open(os.memfd_create("nameless", 0), "wb", buffering=0) as nameless:
        nameless.write(b"data")
        copy(f"/dev/fd/{nameless.fileno()}", out / "x")
    assert contents(out) == {"x": b"data"}


# What a host may send to --collect


def collect(sources, dest, *items):
    """Returns the errors."""
    collector = Collector(sources, [("n1", str(dest))], [])
    collector.feed(0, MAGIC + b"".join(items) + record(END))
    collector.finish(0)
    collector.close()
    collector.check()
    return collector.reports[0].errors


ALONE, SEVERAL, CONTENTS = record(ORIGIN), record(ORIGIN, mode=1), record(ORIGIN, b".")


@pytest.mark.parametrize(
    ("sources", "items"),
    [
        (["log"], [ALONE, file(b".bashrc")]),
        (["log"], [ALONE, file(b"log"), ALONE, file(b"log")]),
        (["log"], [SEVERAL, file(b"log")]),
        (["log"], [CONTENTS, folder(b"log", file(b".bashrc"))]),
        (["a", "b"], [ALONE, file(b"a")]),
        (["a", "b"], [SEVERAL, file(b"a"), SEVERAL, file(b"c")]),
        (["a/b"], [ALONE, folder(b"a", file(b"b"))]),
        (["*"], [SEVERAL, file(b".bashrc")]),
        (["*.log"], [SEVERAL, file(b"a.log"), SEVERAL, file(b"a.sh")]),
        (["*.log"], [ALONE, file(b"a.log")]),
        (["*/log"], [SEVERAL, file(b"other")]),
        (["{host}.log"], [ALONE, file(b"n2.log")]),
        (["~"], [ALONE, folder(b".ssh")]),
        (["~/"], [ALONE, file(b"Makefile")]),
        (["run/."], [CONTENTS, folder(b"run", folder(b".tm-copy-" + b"0" * 40))]),
    ],
)
def test_collect_refuses(out, sources, items):
    assert len(collect(sources, out, *items)) == 1
    assert contents(out) == {}


@pytest.mark.parametrize(
    ("sources", "items", "names"),
    [
        (["~/run/{host}.log"], [ALONE, file(b"n1.log")], ["n1.log"]),
        (["odd[1]"], [ALONE, file(b"odd[1]")], ["odd[1]"]),
        (["a", "*/b/", ".c*"], [SEVERAL, folder(b"b"), SEVERAL, file(b".cd")], [".cd", "b"]),
        (["run/."], [CONTENTS, folder(b"run", file(b".any"))], [".any"]),
        (["~"], [ALONE, folder(b"me")], ["me"]),
    ],
)
def test_collect_accepts(out, sources, items, names):
    assert collect(sources, out, *items) == []
    assert sorted(contents(out)) == names


@pytest.mark.parametrize("is_true", [True, False])
def test_a_host_cannot_merely_claim_that_its_source_is_dest(out, is_true):
    origin = record(ORIGIN, content=b"\0" + bytes(out) + b"\0")
    assert (
        collect([str(out) if is_true else "/var/out"], out, origin, folder(b"out", file(b"x")))
        == []
    )
    assert contents(out) == ({"x": b"bad"} if is_true else {"out": {"x": b"bad"}})
