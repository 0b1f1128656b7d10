"""A jump host counts failed logins, and shuts out a user who has many."""

import pytest

from tests.clusters.suite import LeavesNothing

PORT = 2300
ALIASES = "alias[1-24]"
WAYS = [
    "-J jump",
    "-J h4,inner",
    "-oProxyJump=jump -oControlMaster=auto -oControlPersist=1 -oControlPath=ssh-%n",
    "'-oProxyCommand=/usr/bin/ssh -F jump-config -W %h:%p jump'",
]


@pytest.fixture(scope="module")
def bed(ssh_bed):
    """With a second sshd on h5, which wants a password."""
    (ssh_bed.folder / "jump-config").write_text(
        f"Host jump\n HostName 10.1.0.5\n Port {PORT}\n"
        f"Host inner\n HostName 10.2.0.5\n Port {PORT}\n"
        "Host alias*\n HostName 10.2.0.1\nHost *\n Include /run/bed/ssh_config\n"
    )
    options = f"-p {PORT} -oPasswordAuthentication=yes -oAuthorizedKeysFile=none -oLogLevel=VERBOSE"
    log = ssh_bed.folder / "jump.log"
    ssh_bed.serve(
        *("ip", "netns", "exec", "h5", "setpriv", "--reuid=65534", "--regid=65534"),
        *("--clear-groups", "sh", "-c"),
        f"exec $(command -v sshd) -D -E {log} -f /run/bed/sshd_config {options}",
    )
    ssh_bed.until(lambda: log.exists() and "listening" in log.read_text())
    return ssh_bed


class TestJumpHosts(LeavesNothing):
    @pytest.mark.parametrize("way", WAYS)
    def test_one_that_wants_a_password_is_sent_none_and_is_tried_once(self, bed, way):
        log = bed.folder / "jump.log"
        before = len(log.read_text())
        rsh = f"ssh -F jump-config {way}"
        result = bed.tm("run", "-w", ALIASES, "--rsh", rsh, "true", status=255)
        assert "Permission denied (publickey,password)" in result.stderr
        bed.until(lambda: "Connection closed by" in log.read_text()[before:])
        logged = log.read_text()[before:]
        assert (logged.count("Connection from"), logged.count("Failed password")) == (1, 0)
        assert "Failed none" not in logged

    def test_hosts_that_it_does_not_serve_go_on_and_the_untried_are_named(self, bed):
        (bed.folder / "some-config").write_text(
            f"Host alias*\n ProxyJump jump\nHost *\n Include {bed.folder}/jump-config\n"
        )
        rsh = "ssh -F some-config"
        result = bed.tm("run", "-w", f"h2,{ALIASES}", "--rsh", rsh, "hostname", status=255)
        assert result.stdout == "h2\n"
        assert "not tried, as its jump host" in result.stderr

    def test_a_host_that_refuses_holds_back_none_behind_a_good_jump_host(self, bed):
        (bed.folder / "mixed-config").write_text(
            "Host closed stranger alias*\n ProxyJump h5\n HostName 10.2.0.1\n"
            "Host *\n Include /run/bed/ssh_config\n"
        )
        hosts = "closed,stranger,alias[1-3],h2"
        result = bed.tm("run", "-w", hosts, "--rsh", "ssh -F mixed-config", "hostname", status=255)
        assert sorted(result.stdout.split()) == ["h1", "h1", "h1", "h2"]
        assert "not tried" not in result.stderr
