"""Hosts with a real sshd each, and a network, a name, a home and a /tmp of their own.

The client reaches each host on the `login` network, where hosts cannot reach one another. They
can on the `fabric`, which the client cannot see. Every host also has the same useless address,
as machines with Docker do. All mounts are the sandbox's own, and invisible outside it.
"""

import contextlib
import sys
from pathlib import Path

import tm
from tests.clusters.bed import PATH, hiding_python, living, require
from tests.clusters.sandboxed_bed import SandboxedBed

PORT = 2222
CLIENT = "10.1.0.254"
FABRIC = "10.2.0.0/24"
HOME = "/tmp/home"
# Where every host sees the folder `shared` of the client.
SHARED = "/run/shared"

# Printed by every login, the last without a newline.
LOGIN_SCRIPT = f"""
echo 'Welcome! {{"host": 0}}'
echo 'Your quota is nearly full' >&2
printf 'no newline'
export PATH={PATH}
"""


class SshBed(SandboxedBed):
    cluster = "ssh"
    hosts = ("h1", "h2", "h3", "h4", "h5")
    login_script = LOGIN_SCRIPT
    needs = ("sshd", "ssh", "ssh-keygen", "ip", "nft", "bsd-csh", "tcsh", "fish", "zsh", "busybox")

    def where(self, count):
        return ["-w", ",".join(self.hosts[:count]), *self.rsh()]

    def rsh(self, options=""):
        return ["--rsh", f"ssh -F /run/bed/ssh_config {options}"]

    def start(self):
        require(*self.needs)
        self._write_configuration()
        self._shell(f"""
            mount -t tmpfs -o mode=755 tmpfs /run
            cp -a {self.folder}/bed /run/bed
            chown -R {self.sandbox.uid} /run/bed
            mkdir {SHARED} && mount --bind {self.make_folder("shared")} {SHARED}
            for file in passwd hosts nsswitch.conf; do mount --bind /run/bed/$file /etc/$file; done
            ip link add login up type bridge
            ip link add fabric up type bridge
            ip address add {CLIENT}/24 dev login
        """)
        for number, host in enumerate(self.hosts, 1):
            self._wire(host, number)
            self._boot(host)
        for host in self.hosts:
            self.until(lambda host=host: self.ssh(host, "true", status=None).returncode == 0)

    def ssh(self, host, command, **options):
        return self.run("ssh", "-F", "/run/bed/ssh_config", host, command, **options)

    def temporary_files(self):
        kept = "-name home -prune -o -name 'tm-sister-*' -prune"
        found = self._shell(f"find /run/hosts/*/tmp -xdev {kept} -o ! -type d -print")
        return super().temporary_files() + found.splitlines()

    def logins_to(self, host):
        return [
            process
            for process, name, command, _ in living(self.everything_running())
            if name == "ssh" and host in command.split()
        ]

    def inside(self, host, script):
        """Runs a script as root, among the host's mounts."""
        sshd = self._shell(f"ip netns pids {host} | sort -n | head -1").strip()
        return self.as_root("nsenter", "--mount", "--target", sshd, "bash", "-ec", script)

    @contextlib.contextmanager
    def altered(self, host, script, undo):
        self.inside(host, script)
        try:
            yield
        finally:
            self.inside(host, undo)

    def without_python(self, host):
        return self.altered(host, *hiding_python())

    def program(self, host, path, script):
        """Replaces one of the host's programs."""
        stand_in = self.write_script("stand-in", script)
        self._shell(f"cp {stand_in} /run/bed/stand-in")
        return self.altered(host, f"mount --bind /run/bed/stand-in {path}", f"umount -l {path}")

    def account(self, host, home=HOME, shell="/bin/bash"):
        passwd = f"/run/bed/passwd-{host}"
        script = f"""
            sed 's|{HOME}:/bin/bash|{home}:{shell}|' /etc/passwd >{passwd}
            mount --bind {passwd} /etc/passwd
        """
        return self.altered(host, script, "umount /etc/passwd")

    def forget_sisters(self):
        for host in self.hosts:
            self.inside(host, f"rm -rf {HOME}/.cache {{/tmp,/var/tmp,/dev/shm}}/tm-sister-*")

    def running_on(self, host):
        """The names of the host's processes, seen without using its network."""
        return self._shell(
            f"for pid in $(ip netns pids {host}); do cat /proc/$pid/comm || true; done"
        ).split()

    @contextlib.contextmanager
    def firewall(self, host, incoming="", outgoing="", name="bed"):
        """Applies an nftables rule each way, inside the host's network namespace."""
        table = f"""
            table inet {name} {{
                chain incoming {{
                    type filter hook input priority 0; iifname lo accept; {incoming}
                }}
                chain outgoing {{
                    type filter hook output priority 0; oifname lo accept; {outgoing}
                }}
            }}
        """
        nft = ["ip", "netns", "exec", host, "nft"]
        self.as_root(*nft, "-f", "-", input=table)
        try:
            yield
        finally:
            self.as_root(*nft, "delete", "table", "inet", name)

    def cut_off(self, host, verdict="drop"):
        """Drops all that comes to the host, and so stalls its every connection. With "reject",
        new connections are refused as well."""
        return self.firewall(host, incoming=verdict, outgoing="meta l4proto tcp drop")

    def only_ssh(self, host, verdict="drop"):
        """As a host that has only port 22 open."""
        rule = f"tcp dport != {PORT} tcp flags & (syn | ack) == syn {verdict}"
        return self.firewall(host, incoming=rule, name="wall")

    def _shell(self, script):
        return self.as_root("sh", "-ec", script)

    def _wire(self, host, number):
        self._shell(f"""
            ip netns add {host}
            ip link add {host}-login up master login type veth peer name eth0 netns {host}
            ip link add {host}-fabric up master fabric type veth peer name eth1 netns {host}
            bridge link set dev {host}-login isolated on
            ip -n {host} link add docker0 type bridge
            ip -n {host} address add 172.17.0.1/16 dev docker0
            ip -n {host} address add 10.1.0.{number}/24 dev eth0
            ip -n {host} address add 10.2.0.{number}/24 dev eth1
            for link in lo docker0 eth0 eth1; do ip -n {host} link set $link up; done
        """)

    def _boot(self, host):
        root = f"/run/hosts/{host}"
        self._shell(f"""
            mkdir -p {root}{HOME}
            chmod 1777 {root}/tmp
            cp /run/bed/bashrc {root}{HOME}/.bashrc
            chown -R {self.sandbox.uid} {root}{HOME}
        """)
        # The hosts need the code under test, even if it was checked out under /tmp.
        code = [Path(tm.__file__).parent.parent, Path(sys.prefix)]
        hidden = [path for path in code if path.is_relative_to("/tmp")]
        script = f"""
            hostname {host}
            for path; do mkdir -p "{root}$path"; mount --bind "$path" "{root}$path"; done
            mount --rbind {root}/tmp /tmp
            mount -t tmpfs tmpfs /dev/shm
            mount -t tmpfs tmpfs /var/tmp
            exec setpriv --reuid={self.sandbox.uid} --regid={self.sandbox.gid} --clear-groups \\
                "$(command -v sshd)" -D -e -f /run/bed/sshd_config
        """
        self.serve(
            "ip", "netns", "exec", host, "unshare", "--uts", "sh", "-ec", script, "-", *hidden
        )

    def _write_configuration(self):
        folder = self.folder / "bed"
        folder.mkdir()
        for key in ("host_key", "user_key", "wrong_key"):
            self.as_root("ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", folder / key)
        numbered = list(enumerate(self.hosts, 1))
        files = {
            # The unprivileged user needs a shell and a home in order to log in.
            "passwd": "root:x:0:0::/root:/bin/sh\n"
            f"tester:x:{self.sandbox.uid}:{self.sandbox.gid}::{HOME}:/bin/bash\n",
            "hosts": f"127.0.0.1 localhost\n{CLIENT} client\n"
            + "".join(f"10.2.0.{number} {host}\n" for number, host in numbered),
            "nsswitch.conf": "passwd: files\ngroup: files\nhosts: files\n",
            "bashrc": self.login_script,
            "known_hosts": "* " + (folder / "host_key.pub").read_text(),
            "sshd_config": f"""
                Port {PORT}
                HostKey /run/bed/host_key
                AuthorizedKeysFile /run/bed/user_key.pub
                PidFile none
                StrictModes no
                PasswordAuthentication no
                KbdInteractiveAuthentication no
                KexAlgorithms curve25519-sha256
            """,
            "ssh_config": "".join(f"Host {h}\n  HostName 10.1.0.{n}\n" for n, h in numbered)
            + f"""
                Host closed
                  HostName 10.1.0.1
                  Port 1
                Host stranger
                  HostName 10.1.0.1
                  IdentityFile /run/bed/wrong_key
                Host !stranger *
                  IdentityFile /run/bed/user_key
                Host *
                  Port {PORT}
                  UserKnownHostsFile /run/bed/known_hosts
                  UpdateHostKeys no
            """,
        }
        for name, text in files.items():
            (folder / name).write_text(text)
