"""The Kubernetes objects that the WHERE options ask for."""

from __future__ import annotations

import copy
import json
import re
from collections.abc import Sequence
from typing import Any

from tm._clusters.demand import Amounts
from tm._clusters.orchestrated.cluster import KEY_VARIABLE, sister_command
from tm._clusters.orchestrated.options import Options
from tm._clusters.where import Where
from tm._errors import UsageError

Manifest = dict[str, Any]

OPTIONS = (
    *("image", "namespace", "context", "cpu", "memory", "gpus"),
    *("selector", "distinct", "time", "template"),
)
# Every pod has an address of its own, so one port serves all jobs.
PORT = 17000
JOB_LABEL = "tm-job"
# How long a finished Job stays if no mother superior is there to delete it.
SECONDS_KEPT = 600
DEFAULT_GRACE = 30
SHARED_MEMORY = "/dev/shm"


def object_name(job: str, tag: str = "") -> str:
    """Services have the strictest rule: lower case, starting with a letter."""
    return "tm-" + re.sub(r"[^a-z0-9]+", "-", f"{job}-{tag}".lower()).strip("-")


class Manifests:
    def __init__(self, where: Where, size: int, template_json: str | None = None) -> None:
        """`template_json` is from an earlier mother superior, and stands in for the file."""
        options = Options("kubernetes", where.options, OPTIONS)
        if where.hosts:
            raise UsageError(
                "Kubernetes picks the hosts: give -N, and -O selector=LABEL=VALUE to choose nodes"
            )
        self.namespace = options.text("namespace")
        if self.namespace and not re.fullmatch(r"[a-z0-9]([-a-z0-9]*[a-z0-9])?", self.namespace):
            raise UsageError(f"-O namespace={self.namespace}: expected a-z, 0-9 and inner dashes")
        self.context = options.text("context")
        self._size = size
        self._where = where
        self._deadline = options.count("time")
        self._distinct = options.flag("distinct")
        path = options.text("template")
        self.template_json = template_json or (_read_template(path) if path else "{}")
        self._template: Manifest = json.loads(self.template_json)
        try:
            _apply_options(self._template, options, where.exclude)
            _ask_for_tasks(self._template["spec"]["containers"][0], where.of_host)
            _enlarge_shared_memory(self._template["spec"])
            self.job("check")
            grace = self._template["spec"].get("terminationGracePeriodSeconds")
            self.grace: float = DEFAULT_GRACE if grace is None else max(grace, 0)
        except (AttributeError, LookupError, TypeError):
            raise UsageError(f"-O template={path}: this is not shaped like a Pod") from None

    def resized(self, size: int) -> Manifests:
        """The template's file may have changed or gone since."""
        resized = copy.copy(self)
        resized._size = size
        return resized

    def job(self, job: str, tag: str = "", options: Sequence[str] = ()) -> Manifest:
        return {
            "apiVersion": "batch/v1",
            "kind": "Job",
            "metadata": _metadata(job) | {"name": object_name(job, tag)},
            "spec": {
                "completionMode": "Indexed",
                "completions": self._size,
                "parallelism": self._size,
                # A failed pod is not replaced, and the others go on.
                "backoffLimitPerIndex": 0,
                "activeDeadlineSeconds": self._deadline,
                "ttlSecondsAfterFinished": SECONDS_KEPT,
                "template": self._pod(job, tag, options),
            },
        }

    def _pod(self, job: str, tag: str, options: Sequence[str]) -> Manifest:
        name = object_name(job)
        metadata = copy.deepcopy(self._template.get("metadata", {}))
        metadata.setdefault("labels", {}).update(_metadata(job)["labels"])
        spec = copy.deepcopy(self._template["spec"])
        spec.update(restartPolicy="Never", subdomain=name)
        spec.setdefault("automountServiceAccountToken", "serviceAccountName" in spec)
        spec.setdefault("enableServiceLinks", False)
        if self._distinct:
            apart = {
                "labelSelector": {"matchLabels": {JOB_LABEL: name}},
                "topologyKey": "kubernetes.io/hostname",
            }
            rules = spec.setdefault("affinity", {}).setdefault("podAntiAffinity", {})
            rules.setdefault("requiredDuringSchedulingIgnoredDuringExecution", []).append(apart)
        command = sister_command(self._where, "tm-sister", job)
        command += ["--label-from", "JOB_COMPLETION_INDEX", "--port", str(PORT), *options]
        container = spec["containers"][0]
        for override in ("restartPolicy", "restartPolicyRules"):  # They would beat the pod's.
            container.pop(override, None)
        container.update(
            # The kubelet expands $(NAME), and turns $$ into $.
            command=[word.replace("$", "$$") for word in command],
            args=[],
            startupProbe={
                "tcpSocket": {"port": PORT},
                "periodSeconds": 1,
                "failureThreshold": 24 * 3600,
            },
            # Puts the sister's last words in the pod's status, so we need no right to read logs.
            terminationMessagePolicy="FallbackToLogsOnError",
        )
        source = {"secretKeyRef": {"name": object_name(job, tag), "key": "key"}}
        key = {"name": KEY_VARIABLE, "valueFrom": source}
        container.setdefault("env", []).append(key)
        return {"metadata": metadata, "spec": spec}


def secret(job: str, owner: Manifest, key: bytes) -> Manifest:
    return {"metadata": _owned(job, owner), "immutable": True, "stringData": {"key": key.hex()}}


def service(job: str, owner: Manifest) -> Manifest:
    spec = {
        "clusterIP": "None",
        "selector": {JOB_LABEL: object_name(job)},
        "publishNotReadyAddresses": True,
        "ports": [{"name": "tcp-tm", "port": PORT}],
    }
    return {"metadata": _owned(job, owner), "spec": spec}


def _metadata(job: str) -> Manifest:
    name = object_name(job)
    return {"name": name, "labels": {JOB_LABEL: name, "app.kubernetes.io/managed-by": "tm"}}


def _owned(job: str, owner: Manifest) -> Manifest:
    reference = {
        "apiVersion": "batch/v1",
        "kind": "Job",
        "name": owner["metadata"]["name"],
        "uid": owner["metadata"]["uid"],
        # Once the Job is gone, so is this.
        "blockOwnerDeletion": True,
    }
    return {**_metadata(job), "name": reference["name"], "ownerReferences": [reference]}


def _read_template(path: str) -> str:
    """As JSON."""
    import yaml

    try:
        with open(path, "rb") as file:
            template = yaml.safe_load(file)
        text = json.dumps(template)  # YAML has dates and such, which the API has not.
    except (OSError, TypeError, ValueError, yaml.YAMLError) as error:
        reason = getattr(error, "strerror", None) or " ".join(str(error).split())
        raise UsageError(f"-O template={path}: {reason}") from None
    if not isinstance(template, dict) or template.get("kind", "Pod") != "Pod":
        raise UsageError(f"-O template={path}: this is not shaped like a Pod")
    return text


def _apply_options(template: Manifest, options: Options, excluded_nodes: list[str]) -> None:
    spec = template.setdefault("spec", {})
    container = spec.setdefault("containers", [{}])[0]
    container.setdefault("name", "tm")
    container["image"] = options.text("image") or container.get("image")
    if not container["image"]:
        raise UsageError("--cluster kubernetes needs -O image=IMAGE, an image with tm-sister")
    amounts = {
        "cpu": options.text("cpu"),
        "memory": options.text("memory"),
        "nvidia.com/gpu": options.count("gpus"),
    }
    for resource, amount in amounts.items():
        if amount:
            for bound in ("requests", "limits"):
                container.setdefault("resources", {}).setdefault(bound, {})[resource] = str(amount)
    spec.setdefault("nodeSelector", {}).update(options.pairs("selector"))
    if excluded_nodes:
        affinity = spec.setdefault("affinity", {}).setdefault("nodeAffinity", {})
        required = affinity.setdefault("requiredDuringSchedulingIgnoredDuringExecution", {})
        # Terms are alternatives, so each needs the rules; a rule on a field takes one value.
        for term in required.setdefault("nodeSelectorTerms", [{}]):
            term.setdefault("matchFields", []).extend(
                {"key": "metadata.name", "operator": "NotIn", "values": [node]}
                for node in excluded_nodes
            )


def _ask_for_tasks(container: Manifest, needed: Amounts) -> None:
    """Leaves alone whatever -O or the template has asked for."""
    resources = container.get("resources") or {}
    named = {*(resources.get("requests") or ()), *(resources.get("limits") or ())}
    if any(re.search(r"gpu|nvidia\.com/", name) for name in named):
        named.add("nvidia.com/gpu")
    amounts = zip(("cpu", "nvidia.com/gpu", "memory"), needed, ("", "", "Mi"), strict=True)
    if added := {name: f"{n}{unit}" for name, n, unit in amounts if n and name not in named}:
        bounds = {bound: (resources.get(bound) or {}) | added for bound in ("requests", "limits")}
        container["resources"] = resources | bounds


def _enlarge_shared_memory(spec: Manifest) -> None:
    """A container's own is 64 MB, which NCCL and data loaders outgrow. A volume in memory may
    grow to the pod's memory limit, and counts towards that."""
    container = spec["containers"][0]
    mounts = container.get("volumeMounts") or []
    paths = {mount["mountPath"].rstrip("/") for mount in mounts}
    if not spec.get("hostIPC") and paths.isdisjoint({SHARED_MEMORY, "/dev"}):
        volume = {"name": "tm-shm", "emptyDir": {"medium": "Memory"}}
        spec["volumes"] = [*(spec.get("volumes") or ()), volume]
        container["volumeMounts"] = [*mounts, {"name": "tm-shm", "mountPath": SHARED_MEMORY}]
