"""Plays the kubelet of every node of a loopback cluster: runs each pod's real command, and serves its log.

There is no container engine. An image's name is a folder that goes first on PATH, and a mount is a
folder whose path replaces the mount's in the arguments. A node's `test/fault` label makes it go wrong:
`deaf` starts no pod, and `rotated` has lost the start of each log, up to the middle of the journal.
"""

import base64
import contextlib
import http.server
import json
import os
import re
import ssl
import subprocess
import sys
import threading
import time
import urllib.error
import urllib.request
from pathlib import Path
from typing import Any

Resource = dict[str, Any]

SERVER, TOKEN, PORT, FOLDER = sys.argv[1], sys.argv[2], int(sys.argv[3]), Path(sys.argv[4])
TRUST = ssl.create_default_context(cafile=FOLDER / "cert.pem")
OPENER = urllib.request.build_opener(urllib.request.ProxyHandler({}), urllib.request.HTTPSHandler(context=TRUST))


def api(path: str, method: str = "GET", body: object = None) -> Resource:
    kind = "application/merge-patch+json" if method == "PATCH" else "application/json"
    headers = {"Authorization": f"Bearer {TOKEN}", "Content-Type": kind}
    data = None if body is None else json.dumps(body).encode()
    with OPENER.open(urllib.request.Request(f"{SERVER}/api/v1/{path}", data, headers, method=method)) as answer:
        resource: Resource = json.load(answer)
    return resource


def expand(word: str, env: dict[str, str]) -> str:
    """Fills in `$(NAME)` and reads `$$` as `$`, as the kubelet does."""
    return re.sub(r"\$\$|\$\((\w+)\)", lambda found: env.get(found[1], found[0]) if found[1] else "$", word)


class Pod(threading.Thread):
    def __init__(self, pod: Resource, fault: str) -> None:
        super().__init__(daemon=True)
        self.spec, self.fault = pod["spec"], fault
        self.space, name = f"namespaces/{pod['metadata']['namespace']}", pod["metadata"]["name"]
        self.path = f"{self.space}/pods/{name}"
        self.folder = FOLDER / self.path
        self.folder.mkdir(parents=True)
        self.process: subprocess.Popen[bytes] | None = None

    def run(self) -> None:
        if self.fault == "deaf":
            return
        for field, phase in [("initContainers", "Pending"), ("containers", "Running")]:
            for container in self.spec.get(field, []):
                self.process = self.launch(container)
                self.report(phase, field, container, {"running": {}})
                code = self.process.wait()
                end = {"terminated": {"exitCode": code if code >= 0 else 128 - code}}
                self.report("Failed" if code else "Succeeded" if phase == "Running" else phase, field, container, end)
                if code:
                    return

    def launch(self, container: Resource) -> subprocess.Popen[bytes]:
        gpus = container.get("resources", {}).get("limits", {}).get("nvidia.com/gpu", "0")
        env = {"PATH": f"{container['image']}:{os.defpath}", "TEST_NODE": self.spec["nodeName"], "TEST_GPUS": gpus}
        for source in container.get("envFrom", []):
            secret = api(f"{self.space}/secrets/{source['secretRef']['name']}")
            env |= {name: base64.b64decode(value).decode() for name, value in secret["data"].items()}
        env |= {variable["name"]: variable["value"] for variable in container.get("env", [])}
        words = [expand(word, env) for word in container["command"] + container.get("args", [])]
        for mount in container.get("volumeMounts", []):
            volume = next(volume for volume in self.spec["volumes"] if volume["name"] == mount["name"])
            folder = self.folder / volume["name"]
            folder.mkdir(exist_ok=True)
            if "configMap" in volume:
                for name, text in api(f"{self.space}/configmaps/{volume['configMap']['name']}")["data"].items():
                    (folder / name).write_text(text)
            words = [word.replace(mount["mountPath"], str(folder)) for word in words]
        with (self.folder / f"{container['name']}.log").open("wb") as log:
            return subprocess.Popen(words, cwd=self.folder, env=env, stdin=subprocess.DEVNULL, stdout=log, stderr=log)

    def report(self, phase: str, field: str, container: Resource, state: object) -> None:
        status = {"name": container["name"], "image": container["image"], "imageID": "", "state": state}
        patch = {"phase": phase, field.removesuffix("s") + "Statuses": [status | {"ready": False, "restartCount": 0}]}
        with contextlib.suppress(urllib.error.HTTPError):
            api(f"{self.path}/status", "PATCH", {"status": patch})

    def remove(self) -> None:
        if self.process is not None:
            self.process.terminate()
        if not self.is_alive():
            api(self.path, "DELETE", {"gracePeriodSeconds": 0})


class Logs(http.server.BaseHTTPRequestHandler):
    def do_GET(self) -> None:
        _, _, space, name, container = self.path.split("?")[0].split("/")
        pod = PODS[space, name]
        log = (pod.folder / f"{container}.log").read_bytes()
        if pod.fault == "rotated":
            log = log[log.find(b"runplan-journal:2/") :]
        self.send_response(200)
        self.send_header("Content-Length", str(len(log)))
        self.end_headers()
        self.wfile.write(log)


PODS: dict[tuple[str, str], Pod] = {}


def synchronise() -> None:
    for pod in api("pods?fieldSelector=spec.nodeName!=")["items"]:
        key = (pod["metadata"]["namespace"], pod["metadata"]["name"])
        if key not in PODS:
            labels = api(f"nodes/{pod['spec']['nodeName']}")["metadata"]["labels"]
            PODS[key] = Pod(pod, labels.get("test/fault", ""))
            PODS[key].start()
        if "deletionTimestamp" in pod["metadata"]:
            with contextlib.suppress(urllib.error.HTTPError):
                PODS[key].remove()


def main() -> None:
    identity = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    identity.load_cert_chain(FOLDER / "cert.pem", FOLDER / "key.pem")
    server = http.server.ThreadingHTTPServer(("127.0.0.1", PORT), Logs)
    server.socket = identity.wrap_socket(server.socket, server_side=True)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    while True:
        with contextlib.suppress(urllib.error.URLError):
            synchronise()
        time.sleep(0.3)


if __name__ == "__main__":
    main()
