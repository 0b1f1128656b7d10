"""Kubernetes credentials from an OIDC provider whose refresh tokens are good for one use."""

import base64
import json
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, HTTPServer
from urllib.parse import parse_qs

import pytest
import yaml

from tm._clusters.kubernetes.api import JobApi
from tm._errors import TMError


def id_token(number, lifetime):
    claims = json.dumps({"exp": int(time.time() + lifetime)}).encode()
    return f"token{number}.{base64.urlsafe_b64encode(claims).decode().rstrip('=')}.signature"


class Handler(BaseHTTPRequestHandler):
    """Plays the provider, and an API server that answers with the token it was shown."""

    def do_GET(self):
        if "well-known" in self.path:
            self.answer(200, {"token_endpoint": f"{self.server.address}/token"})
        else:
            self.answer(200, self.headers["Authorization"].partition(".")[0])

    def do_POST(self):
        server = self.server
        form = parse_qs(self.rfile.read(int(self.headers["Content-Length"])).decode())
        if form["refresh_token"] != [f"refresh{server.renewals}"]:
            return self.answer(400, {"error": "invalid_grant"})
        server.renewals += 1
        tokens = {
            "access_token": "unused",
            "id_token": id_token(server.renewals, server.lifetime),
            "refresh_token": f"refresh{server.renewals}",
        }
        return self.answer(200, tokens)

    def answer(self, status, value):
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.end_headers()
        self.wfile.write(json.dumps(value).encode())


@pytest.fixture
def provider(world, tmp_path, monkeypatch):
    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.address = f"http://127.0.0.1:{server.server_port}"
        server.renewals, server.lifetime = 0, 3600
        oidc = {
            "client-id": "tm",
            "client-secret": "secret",
            "idp-issuer-url": server.address,
            "id-token": id_token(0, -1),
            "refresh-token": "refresh0",
        }
        kubeconfig = {
            "current-context": "here",
            "clusters": [{"name": "here", "cluster": {"server": server.address}}],
            "users": [{"name": "me", "user": {"auth-provider": {"name": "oidc", "config": oidc}}}],
            "contexts": [{"name": "here", "context": {"cluster": "here", "user": "me"}}],
        }
        (tmp_path / "config").write_text(yaml.safe_dump(kubeconfig))
        (tmp_path / "config").chmod(0o600)
        (tmp_path / "link").symlink_to("config")
        monkeypatch.setenv("KUBECONFIG", str(tmp_path / "link"))
        monkeypatch.setenv("OAUTHLIB_INSECURE_TRANSPORT", "1")
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield server
        server.shutdown()


def test_jobs_that_start_together_share_one_renewal(provider, tmp_path):
    with ThreadPoolExecutor(8) as pool:
        shown = set(pool.map(lambda name: JobApi(name).job(), "abcdefgh"))
    assert (shown, provider.renewals) == ({"Bearer token1"}, 1)
    assert "refresh-token: refresh1" in (tmp_path / "config").read_text()
    assert (tmp_path / "config").stat().st_mode & 0o777 == 0o600
    assert (tmp_path / "link").is_symlink()
    assert sorted(path.name for path in tmp_path.iterdir()) == ["config", "link"]


def test_a_running_job_renews_from_what_another_has_saved(provider):
    provider.lifetime = -1
    running = JobApi("a")
    JobApi("b")
    before = provider.renewals
    assert running.job() == f"Bearer token{provider.renewals}"
    assert provider.renewals > before


def test_a_spent_refresh_token_is_named(provider):
    provider.renewals = 5
    with pytest.raises(TMError, match=r"cannot use .*link: .*invalid_grant"):
        JobApi("a")
