"""Credentials from a kubeconfig or a pod's service account, kept fresh."""

from __future__ import annotations

import logging
import os
import shutil
import sys
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import yaml
from kubernetes import config
from kubernetes.client import Configuration
from kubernetes.config.incluster_config import SERVICE_TOKEN_FILENAME

from tm._errors import TMError
from tm._records.config import home
from tm._records.locked import LockedLine


def load(configuration: Configuration, kubeconfig: str, context: str | None) -> dict[str, str]:
    """Returns where the credentials came from, and their default namespace."""
    default = os.environ.get("KUBECONFIG") or "~/.kube/config"
    # The recorded files may be another machine's.
    if paths := _existing(kubeconfig) or _existing(default):
        with _failures_named(paths):
            return _Kubeconfig(paths, context).load(configuration)
    if "KUBERNETES_SERVICE_HOST" not in os.environ:
        raise TMError(f"no kubeconfig at {default}, and this is not a pod")
    with _failures_named("this pod's service account"):
        config.load_incluster_config(configuration)
        with suppress(FileNotFoundError):
            namespace = Path(SERVICE_TOKEN_FILENAME).with_name("namespace")
            return {"namespace": namespace.read_text().strip()}
    return {"namespace": "default"}


class _Kubeconfig:
    """An OIDC refresh token may be good for one use only. So one process at a time renews it,
    starting from what the files hold now, and writes the new one back for the others."""

    def __init__(self, paths: str, context: str | None) -> None:
        self._paths = paths
        self._context = context

    def load(self, configuration: Configuration) -> dict[str, str]:
        self._read()
        chosen = self._loader.current_context
        self._context = chosen["name"]
        users = {user["name"]: user.value.get("user") for user in self._files.config.value["users"]}
        if "auth-provider" in (users.get(chosen["context"].get("user")) or ()):
            self._renew(configuration)
        else:
            self._loader.load_and_set(configuration)
        namespace = chosen["context"].get("namespace") or "default"
        return {"namespace": namespace, "context": chosen["name"], "kubeconfig": self._paths}

    def _read(self) -> None:
        self._versions = self._current_versions()
        self._files = config.kube_config.KubeConfigMerger(self._paths)
        if self._files.config is None:
            raise ValueError("it is empty")
        self._files.save_config = self._save
        self._loader = config.kube_config.KubeConfigLoader(
            self._files.config,
            active_context=self._context,
            config_base_path=None,
            config_persister=self._files.save_changes,
        )

    def _renew(self, configuration: Configuration) -> None:
        with _failures_named(self._paths), self._locked():
            if self._current_versions() != self._versions:
                self._read()
            self._loader.load_and_set(configuration)
        # This runs before each request. The library's own hook never renews an OIDC token.
        configuration.refresh_api_key_hook = self._renew

    def _current_versions(self) -> list[tuple[int, int]]:
        files = map(os.stat, self._paths.split(os.pathsep))
        return [(file.st_ino, file.st_mtime_ns) for file in files]

    @contextmanager
    def _locked(self) -> Iterator[None]:
        # Not the files themselves, since saving replaces them.
        with ExitStack() as lock:
            with suppress(TMError):  # TM_HOME may be read-only.
                lock.enter_context(LockedLine(os.path.join(home(), "kubeconfig-lock")))
            yield

    def _save(self, path: str) -> None:
        """Replaces the file whole. The library would empty it first, and then write."""
        target = os.path.realpath(path)
        try:
            with tempfile.TemporaryDirectory(prefix=".tm", dir=os.path.dirname(target)) as folder:
                draft = Path(folder, "config")
                draft.write_text(yaml.safe_dump(self._files.config_files[path], sort_keys=False))
                shutil.copymode(target, draft)
                if os.geteuid() == 0:  # Under sudo, the file must stay its owner's.
                    os.chown(draft, os.stat(target).st_uid, os.stat(target).st_gid)
                draft.replace(target)
        except OSError as error:
            print(f"tm: cannot save the renewed token in {path}: {error.strerror}", file=sys.stderr)


def _existing(paths: str) -> str:
    files = (os.path.abspath(os.path.expanduser(path)) for path in paths.split(os.pathsep))
    return os.pathsep.join(filter(os.path.isfile, files))


@contextmanager
def _failures_named(source: str) -> Iterator[None]:
    # The library only logs the failure of a credential plugin, and goes on without credentials.
    logging.getLogger().addHandler(complaints := _Complaints(logging.ERROR))
    try:
        yield
    except TMError:
        raise
    except Exception as error:  # It lets through whatever a malformed file causes.
        complaints.lines.append(str(error))
    finally:
        logging.getLogger().removeHandler(complaints)
    if complaints.lines:
        raise TMError(f"cannot use {source}: {' '.join(complaints.lines[0].split())}")


class _Complaints(logging.Handler):
    def __init__(self, level: int) -> None:
        super().__init__(level)
        self.lines: list[str] = []

    def emit(self, record: logging.LogRecord) -> None:
        self.lines.append(record.getMessage())
