"""Makes the files in this folder, by running a release on SQLite and on Redis.

    python -m tests.cache_keys.released.make b174e65 PATH/TO/THAT/RELEASE/bin/prefold

Each archive holds that release's data folder or Redis snapshot, and `answers.json`: the time, and what the release
itself answered about its data. `export.json` is the output of its `prefold invalidate export`.
"""

import io
import json
import os
import subprocess
import sys
import tarfile
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path

from prefold_policies.prompt.conversation import Api
from tests.support.policies import sha256
from tests.support.proxy import ADMIN_TOKEN, ProxyClient
from tests.support.redis import RedisServer, unused_ports
from tests.support.upstream import RecordingUpstream
from tests.support.wire import PATHS, assistant, prose, request, user

HERE = Path(__file__).parent
DAYS = 30
POLICY = {
    "version": 1,
    "defaults": {
        "budget": {"max_input_tokens": 1500},
        "audit": {"store_text": True, "retention_days": DAYS},
        "response_cache": {"enabled": True, "ttl_seconds": DAYS * 86_400},
    },
}
# What release d8a2a73 added to its stores: tenants' keys, conversations and trials.
LATER_POLICY = POLICY | {
    "tenants": {"desk": {"key_sha256": [sha256("sk-test"), sha256("spare")]}},
    "rules": [{"name": "trial", "match": {"share": 0.5}, "set": {"recall": {"enabled": False}}}],
}
CHANGES = {
    "documents": [{"id": "refunds", "version": "v4"}, {"id": "退款/old", "version": "1", "revoke": True}],
    "permissions": [
        {"subject": "ann", "version": "8", "denied_documents": ["payroll"]},
        {"subject": "interns", "denied_documents": [f'机密/"{number}"' for number in range(100)]},
        {"subject": "admins", "denied_documents": []},
    ],
}


def use(proxy, release):
    proxy.admin("POST", "/prefold/invalidations", json=CHANGES).raise_for_status()
    turns = [user("Help me."), assistant("Gladly."), user("Never pay by cheque. 谢谢"), assistant("Understood.")]
    turns += [user('<prefold-document id="handbook#12">Leave is 30 days.</prefold-document>'), assistant("Noted.")]
    turns += [turn for number in range(12) for turn in (user(prose(60, number)), assistant(prose(60, -number - 1)))]
    for principal, history in ("ann", turns), ("ann", turns), ("bo", []):
        body = request(Api.CHAT, [*history, user("And now?")])
        proxy.post(PATHS[Api.CHAT], body, {"Prefold-Principal": principal}).raise_for_status()
    time.sleep(1)
    folded = f"/prefold/requests/{proxy.admin('GET', '/prefold/requests?principal=ann').json()['requests'][-1]['id']}"
    paths = ["/prefold/versions", "/prefold/requests", "/prefold/requests?document=handbook%2312"]
    paths += [folded, f"{folded}/sources/m3", f"{folded}/sources/m5"]
    paths += ["/prefold/summary?span=7d"] * (release != "b174e65")
    return {
        "time": time.time(),
        "answers": {path: proxy.admin("GET", path).raise_for_status().json() for path in paths},
    }


def make(release, program, back_end, folder, stack):
    upstream, [port] = RecordingUpstream(), unused_ports()
    stack.callback(upstream.close)
    (folder / "policy.yaml").write_text(json.dumps(POLICY if release == "b174e65" else LATER_POLICY))
    flags = ["--port", port, "--upstream", upstream.url, "--policy", folder / "policy.yaml", "--data-dir", folder]
    if back_end == "redis":
        server = stack.enter_context(RedisServer(folder, appendonly="no"))
        flags += ["--redis", server.url]
    env = {"PATH": os.defpath, "PREFOLD_ADMIN_TOKEN": ADMIN_TOKEN, "PREFOLD_URL": f"http://127.0.0.1:{port}"}
    with subprocess.Popen([program, "serve", *map(str, flags)], env=env, stdout=subprocess.PIPE) as process:
        try:
            process.stdout.readline()
            answers = use(ProxyClient(env["PREFOLD_URL"]), release)
            if release == "b174e65":
                (HERE / "export.json").write_bytes(subprocess.check_output([program, "invalidate", "export"], env=env))
        finally:
            process.terminate()
    if back_end == "redis":
        for key in server.client.scan_iter():  # Redis expires keys by its own clock, which a test cannot set back
            server.client.persist(key)
        server.client.save()
    (folder / "answers.json").write_text(json.dumps(answers))
    with tarfile.open(HERE / f"{release}-{back_end}.tar.xz", "w:xz") as archive:
        for path in sorted(folder.iterdir()):
            if path.suffix in (".sqlite3", ".rdb", ".json", ".yaml"):
                member = tarfile.TarInfo(path.name)
                member.size = path.stat().st_size
                archive.addfile(member, io.BytesIO(path.read_bytes()))


if __name__ == "__main__":
    for back_end in "sqlite", "redis":
        with tempfile.TemporaryDirectory() as name, ExitStack() as stack:
            make(*sys.argv[1:], back_end, Path(name), stack)
