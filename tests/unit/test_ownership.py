"""What a host runs from one of tm's paths, which another user may have made there."""

import os
import shutil
import subprocess
import sys
import tempfile

import pytest

from tests.support import NOBODY, PATIENCE
from tm._clusters.ownership import guarded
from tm._clusters.parcel import Parcel, wanted_in
from tm._native import sister

as_root = pytest.mark.skipif(os.geteuid() != 0, reason="only root can give a file away")


def run(argv, **options):
    return subprocess.run(argv, capture_output=True, text=True, timeout=PATIENCE, **options)


@pytest.mark.parametrize(
    ("change", "is_run"),
    [
        ("true", True),
        ("chmod 777 a/b", False),
        ("chmod 775 a", False),
        ("chmod 757 a/b/tm-sister", False),
        ("mv a c; ln -s c a", False),
        pytest.param(f"chown {NOBODY} a/b/tm-sister", False, marks=as_root),
        pytest.param(f"chown {NOBODY} a", False, marks=as_root),
    ],
)
def test_the_sister_runs_from_our_path_only_if_no_other_user_can_change_it(
    tmp_path, monkeypatch, change, is_run
):
    run(["sh", "-c", "umask 22; mkdir -p a/b"], cwd=tmp_path, check=True)
    parcel, copy = Parcel(), tmp_path / "a/b/tm-sister"
    shutil.copyfile(sister.PATH, copy)
    copy.chmod(0o755)
    monkeypatch.setattr(sister, "PATH", str(copy))
    command = parcel.command(["version"], may_be_shared=True)
    run(["sh", "-ec", change], cwd=tmp_path, check=True)
    said = run(command, input="key\n", env={"PATH": os.defpath, "HOME": str(tmp_path)}).stdout
    assert (said[0].isdigit(), wanted_in(said) is None) == (is_run, is_run), said


@as_root
def test_a_home_will_do_in_a_user_namespace_where_root_has_another_number():
    with tempfile.TemporaryDirectory(dir="/tmp") as home:
        os.chown(home, 1, 1)
        become = ["setpriv", "--reuid=1", "--regid=1", "--clear-groups", "unshare", "-c"]
        if run([*become, "true"]).returncode:
            pytest.skip("users cannot make namespaces here")
        parcel = Parcel()
        said = subprocess.run(
            [*become, *parcel.command(["version"])],
            input=b"".join([b"key\n", *parcel.contents(os.uname().machine)]),
            env={"PATH": os.defpath, "HOME": home},
            cwd="/",
            capture_output=True,
            timeout=PATIENCE,
        )
        assert said.returncode == 0 and os.listdir(f"{home}/.cache"), said


def test_the_command_fits_in_a_word_of_csh(monkeypatch):
    monkeypatch.setattr(
        sister, "by_machine", lambda: {"x86_64": sister.PATH, "aarch64": sister.PATH}
    )
    parcel = Parcel()
    assert max(len(parcel.command([])[2]), len(parcel.later_command([])[2])) <= 1024


@pytest.mark.parametrize(
    ("change", "status"),
    [
        ("true", 0),
        ("rm -r env", 127),
        pytest.param(f"chown {NOBODY} env", 127, marks=as_root),
        pytest.param(f"chown {NOBODY} echo", 127, marks=as_root),
    ],
)
def test_our_interpreter_runs_only_if_it_has_no_new_owner(tmp_path, monkeypatch, change, status):
    python = tmp_path / "env/python"
    python.parent.mkdir()
    python.symlink_to(shutil.copy(shutil.which("echo"), tmp_path))
    monkeypatch.setattr(sys, "executable", str(python))
    command = guarded([str(python), "ran"])
    run(["sh", "-ec", change], cwd=tmp_path, check=True)
    result = run(command)
    assert (result.returncode, result.stdout) == (status, "" if status else "ran\n")
    assert not status or f"{python} or " in result.stderr
