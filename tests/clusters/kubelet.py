"""A stand-in for the kubelet and cluster DNS: `python kubelet.py ADDRESS TOKEN`, in a sandbox.

It runs the command of each scheduled pod's first container: unprivileged, as process 1, with a
host name and a network of its own. Pods share a bridge on which the sandbox has no address, so
clients reach them only by port-forward. There are no images, volumes, cgroups or limits.
"""

import asyncio
import base64
import ctypes
import hashlib
import itertools
import os
import re
import signal
import socket
import ssl
import struct
import subprocess
import sys
import threading
import time
from contextlib import suppress
from pathlib import Path

import urllib3

BRIDGE = "pods"
HOSTS = Path("pod-hosts").absolute()
NSSWITCH = Path("pod-nsswitch").absolute()
# A pod that makes a file of this name in its home is killed whole, as under cgroup v2.
OUT_OF_MEMORY = "out-of-memory"
UNPULLABLE_IMAGE = "unpullable"
WEBSOCKET_GUID = b"258EAFA5-E914-47DA-95CA-C5AB0DC85B11"
BINARY, CLOSE, PING, PONG = 2, 8, 9, 10

POD_SETUP = f"""
echo unshared; read linked
ip link set lo up; ip address add "$1/16" dev eth0; ip link set eth0 up
ip route add default dev eth0
hostname "$HOSTNAME"
mount --bind {HOSTS} /etc/hosts; mount --bind {NSSWITCH} /etc/nsswitch.conf
shift
exec setpriv --no-new-privs --clear-groups --reuid=65534 --regid=65534 -- "$@" >&2
"""


def ip(arguments):
    subprocess.run(["ip", *arguments.split()], check=True, timeout=30)


def expand(word, env):
    return re.sub(r"\$\$|\$\((\w+)\)", lambda m: env.get(m[1], m[0]) if m[1] else "$", word)


class Container:
    _numbers = itertools.count(2)

    def __init__(self, pod, env):
        number = next(self._numbers)
        self.ip = f"10.77.{number // 256}.{number % 256}"
        self.started = False
        self._terminated_at = None
        home = Path(f"pod{number}").absolute()
        home.mkdir()
        os.chown(home, 65534, 65534)
        self._log = home / "log"
        path = f"{Path(sys.executable).parent}:{os.environ['PATH']}"
        env = {
            "PATH": path,
            "HOME": home,
            "TMPDIR": home,
            "HOSTNAME": pod["spec"]["hostname"],
        } | env
        spec = pod["spec"]["containers"][0]
        self._probed_port = spec["startupProbe"]["tcpSocket"]["port"]
        argv = [expand(word, env) for word in spec["command"] + spec.get("args", [])]
        unshare = ["unshare", "--net", "--uts", "--pid", "--mount-proc", "--fork", "--kill-child"]
        with open(self._log, "wb") as log:
            self._process = subprocess.Popen(
                [*unshare, "sh", "-ec", POD_SETUP, "-", self.ip, *argv],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=log,
                env=env,
                cwd=home,
            )
        pid = self._process.pid
        with self._process.stdin as stdin, self._process.stdout as stdout:
            stdout.readline()
            ip(f"link add name pod{number} master {BRIDGE} up type veth peer name eth0 netns {pid}")
            self._first = os.pidfd_open(int(Path(f"/proc/{pid}/task/{pid}/children").read_text()))
            stdin.write(b"\n")

    def connect(self, port):
        """Reaches a port on the pod's own loopback, as container runtimes do."""
        setns = ctypes.CDLL(None).setns
        with (
            open("/proc/thread-self/ns/net") as outside,
            open(f"/proc/{self._process.pid}/ns/net") as inside,
        ):
            assert setns(inside.fileno(), 0) == 0
            try:
                return socket.create_connection(("127.0.0.1", port), timeout=5)
            finally:
                assert setns(outside.fileno(), 0) == 0

    def terminate(self, grace):
        with suppress(ProcessLookupError):
            if self._terminated_at is None:
                self._terminated_at = time.monotonic()
                signal.pidfd_send_signal(self._first, signal.SIGTERM)
            elif time.monotonic() - self._terminated_at > grace:
                signal.pidfd_send_signal(self._first, signal.SIGKILL)

    def phase_and_state(self):
        if (code := self._process.poll()) is None:
            if self._log.with_name(OUT_OF_MEMORY).exists():
                with suppress(ProcessLookupError):
                    signal.pidfd_send_signal(self._first, signal.SIGKILL)
            if not self.started:
                with suppress(OSError), self.connect(self._probed_port):
                    self.started = True
            return "Running", {"running": {}}
        self.started = False
        if code == 0:
            return "Succeeded", {"terminated": {"exitCode": 0, "reason": "Completed"}}
        message = self._log.read_text()[-2048:]
        end = {"exitCode": code if code > 0 else 128 - code, "reason": "Error", "message": message}
        if self._log.with_name(OUT_OF_MEMORY).exists():
            end = {"exitCode": 137, "reason": "OOMKilled"}
        return "Failed", {"terminated": end}


class Kubelet:
    def __init__(self, address, token):
        self._address = address
        headers = {"Authorization": f"Bearer {token}"}
        headers["Content-Type"] = "application/merge-patch+json"
        self._pool = urllib3.PoolManager(ca_certs="tls.crt", headers=headers, timeout=20)
        self.containers = {}
        self._reported = {}
        self._named = set()

    def _call(self, method, path, body=None):
        response = self._pool.request(method, f"{self._address}/api/v1/{path}", json=body)
        if response.status >= 300:
            print(method, path, response.data, flush=True)
            return None
        return response.json()

    def run(self):
        while True:
            with suppress(urllib3.exceptions.HTTPError):
                pods = self._call("GET", "pods?fieldSelector=spec.nodeName!=") or {"items": []}
                for pod in pods["items"]:
                    self._sync(pod)
            time.sleep(0.1)

    def _sync(self, pod):
        metadata, spec = pod["metadata"], pod["spec"]["containers"][0]
        name, scope = metadata["name"], f"namespaces/{metadata['namespace']}"
        deleted = "deletionTimestamp" in metadata
        phase, state = "Pending", {"waiting": {"reason": "ContainerCreating"}}
        if spec["image"] == UNPULLABLE_IMAGE:
            state = {"waiting": {"reason": "ImagePullBackOff", "message": "no such image"}}
        elif name not in self.containers and not deleted:
            if (env := self._environment(pod, scope)) is not None:
                self.containers[name] = Container(pod, env)
        if container := self.containers.get(name):
            self._publish_name(pod, scope, container.ip)
            if deleted:
                container.terminate(metadata["deletionGracePeriodSeconds"])
            phase, state = container.phase_and_state()
        elif deleted:
            phase = "Failed"
        started = bool(container and container.started)
        own = {"name": spec["name"], "state": state, "started": started, "ready": started}
        status = {"phase": phase, "containerStatuses": [own], "podIP": container and container.ip}
        if self._reported.get(name) != status:
            if self._call("PATCH", f"{scope}/pods/{name}/status", {"status": status}):
                self._reported[name] = status
        if deleted and phase != "Running":
            self._call("DELETE", f"{scope}/pods/{name}?gracePeriodSeconds=0")

    def _environment(self, pod, scope):
        """None while a Secret is missing."""
        env = {}
        for variable in pod["spec"]["containers"][0]["env"]:
            source = variable.get("valueFrom", {})
            if reference := source.get("secretKeyRef"):
                if not (secret := self._call("GET", f"{scope}/secrets/{reference['name']}")):
                    return None
                value = base64.b64decode(secret["data"][reference["key"]]).decode()
            elif reference := source.get("fieldRef"):
                field, key = re.fullmatch(
                    r"metadata\.(\w+)\['(.+)'\]", reference["fieldPath"]
                ).groups()
                value = pod["metadata"][field][key]
            else:
                value = expand(variable["value"], env)
            env[variable["name"]] = value
        return env

    def _publish_name(self, pod, scope, address):
        """A pod has a name once the headless Service of its subdomain lists it."""
        if address in self._named:
            return
        service, host = pod["spec"]["subdomain"], pod["spec"]["hostname"]
        url = f"{self._address}/apis/discovery.k8s.io/v1/{scope}/endpointslices"
        selector = {"labelSelector": f"kubernetes.io/service-name={service}"}
        for endpoints in self._pool.request("GET", url, fields=selector).json().get("items", []):
            for endpoint in endpoints["endpoints"] or []:
                if endpoint.get("hostname") == host and endpoint["conditions"]["ready"]:
                    self._named.add(address)
                    with open(HOSTS, "a") as hosts:
                        hosts.write(f"{address} {host}.{service}\n")


def frame(opcode, payload):
    if len(payload) < 126:
        return struct.pack("!BB", 0x80 | opcode, len(payload)) + payload
    return struct.pack("!BBH", 0x80 | opcode, 126, len(payload)) + payload


async def read_frame(reader):
    first, second = await reader.readexactly(2)
    size = second & 0x7F
    if size >= 126:
        size = int.from_bytes(await reader.readexactly(2 if size == 126 else 8), "big")
    mask = (await reader.readexactly(4) * (size // 4 + 1))[:size]
    payload = int.from_bytes(await reader.readexactly(size), "big") ^ int.from_bytes(mask, "big")
    return first & 0x0F, payload.to_bytes(size, "big")


async def port_forward(kubelet, reader, writer):
    request = await reader.readuntil(b"\r\n\r\n")
    pod, port = re.match(rb"GET /portForward/[^/]+/([^?]+)\?port=(\d+)", request).groups()
    key = re.search(rb"(?i)sec-websocket-key: (\S+)", request)[1]
    accept = base64.b64encode(hashlib.sha1(key + WEBSOCKET_GUID).digest())
    writer.write(
        b"HTTP/1.1 101 Switching Protocols\r\nUpgrade: websocket\r\nConnection: Upgrade\r\n"
        b"Sec-WebSocket-Protocol: v4.channel.k8s.io\r\nSec-WebSocket-Accept: %s\r\n\r\n" % accept
    )
    for channel in (0, 1):
        writer.write(frame(BINARY, struct.pack("<BH", channel, int(port))))
    try:
        connection = kubelet.containers[pod.decode()].connect(int(port))
    except (OSError, KeyError) as error:
        writer.write(frame(BINARY, b"\1error forwarding port %s: %a" % (port, error)))
    else:
        await relay(reader, writer, *await asyncio.open_connection(sock=connection))
    writer.write(frame(CLOSE, b""))
    writer.close()


async def relay(reader, writer, pod_reader, pod_writer):
    async def inward():
        with suppress(OSError, EOFError):
            while (message := await read_frame(reader))[0] != CLOSE:
                opcode, payload = message
                if opcode == PING:
                    writer.write(frame(PONG, payload))
                else:
                    pod_writer.write(payload[1:])
                    await pod_writer.drain()
        pod_writer.close()

    task = asyncio.create_task(inward())
    with suppress(OSError):
        while data := await pod_reader.read(32 * 1024):
            writer.write(frame(BINARY, b"\0" + data))
            await writer.drain()
    task.cancel()
    pod_writer.close()


async def serve(kubelet):
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain("tls.crt", "tls.key")
    server = await asyncio.start_server(
        lambda *streams: port_forward(kubelet, *streams), "127.0.0.1", 10250, ssl=tls
    )
    await server.serve_forever()


def main(address, token):
    ip(f"link add name {BRIDGE} up type bridge")
    HOSTS.write_text("127.0.0.1 localhost\n")
    NSSWITCH.write_text("passwd: files\ngroup: files\nhosts: files\n")
    kubelet = Kubelet(address, token)
    threading.Thread(target=asyncio.run, args=[serve(kubelet)], daemon=True).start()
    kubelet.run()


if __name__ == "__main__":
    main(*sys.argv[1:])
