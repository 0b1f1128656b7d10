"""Tests against real servers. They need root, and a missing server is a failure."""

import os

import pytest

pytest.register_assert_rewrite(
    "tests.clusters.bed",
    "tests.clusters.suite",
    "tests.clusters.batch_suite",
    "tests.clusters.mesos_bed",
    "tests.clusters.mesos_messages",
    "tests.clusters.orchestrated",
    "tests.clusters.resizing_suite",
)


@pytest.fixture(scope="session")
def ssh_bed():
    from tests.clusters.ssh_bed import SshBed  # After the rewriting above is registered.

    with SshBed() as bed:
        yield bed


def _pbs_bed(kind):
    from tests.clusters.openpbs_bed import OpenPbsBed
    from tests.clusters.pbs_bed import PbsBed

    return OpenPbsBed() if kind == "real" else PbsBed(kind)


# No distribution packages OpenPBS, so the real one takes part only where it has been installed.
OPENPBS_KINDS = ["openpbs", "real"] if os.environ.get("OPENPBS") else ["openpbs"]


@pytest.fixture(scope="module", params=OPENPBS_KINDS)
def openpbs_bed(request):
    """The stand-in as OpenPBS, and then the real one that $OPENPBS names."""
    with _pbs_bed(request.param) as bed:
        yield bed


@pytest.fixture(scope="module", params=[*OPENPBS_KINDS, "torque"])
def pbs_bed(request):
    """Those, and the stand-in as Torque."""
    with _pbs_bed(request.param) as bed:
        yield bed
