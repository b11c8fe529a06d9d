"""The admin tokens, and the commands that use them."""

import json
from concurrent.futures import ThreadPoolExecutor

import pytest
from structlog.testing import capture_logs
from typer.testing import CliRunner

from prefold.admin.routes import admin_routes
from prefold.admin.tokens import Tokens, load_tokens
from prefold.cli import app
from prefold.config.options import Options
from prefold.errors import StartupError
from prefold_policies.prompt.conversation import Api
from tests.support.wire import PATHS, request, user

NO_TOKENS = {"PREFOLD_ADMIN_TOKEN": None, "PREFOLD_INVALIDATE_TOKEN": None}


def test_every_route_needs_a_token_and_the_indexer_gets_only_its_own(start_proxy):
    proxy = start_proxy(invalidate_token="indexer")
    for route in admin_routes(None, None, Tokens(None), None, None):
        path = route.path.replace(r"{id:[\s\S]*}", "a").replace("{id}", "a").replace("{source}", "m1")
        for shown in (b"", b"Bearer", b"Bearer wrong", b"Basic indexer", b"Bearer \xff"):
            assert proxy.http.request(route.method, path, headers={"Authorization": shown}).status_code == 401
        opens = path.split("/")[2] in ("documents", "permissions", "invalidations")
        reply = proxy.http.request(route.method, path, headers={"Authorization": "bearer indexer"}, json={})
        assert reply.status_code == (200 if opens else 403)


def test_workers_that_start_together_make_one_private_token(tmp_path):
    with ThreadPoolExecutor(8) as workers:
        [token] = {tokens.admin for tokens in workers.map(load_tokens, [Options(tmp_path / "data")] * 8)}
    [path] = (tmp_path / "data").iterdir()
    assert (path.read_text().strip(), path.stat().st_mode & 0o777, len(token)) == (token, 0o600, 48)


def test_redis_needs_a_token_to_be_set(tmp_path):
    with pytest.raises(StartupError, match="PREFOLD_ADMIN_TOKEN"):
        load_tokens(Options(tmp_path, redis="redis://127.0.0.1", admin_token=" "))


def test_with_no_folder_to_write_in_requests_are_served_and_the_admin_routes_closed(start_proxy, tmp_path):
    (tmp_path / "file").touch()
    proxy = start_proxy(data_dir=tmp_path / "file" / "data", admin_token=None)
    question = request(Api.CHAT, [user("?")])
    assert proxy.post(PATHS[Api.CHAT], question).status_code == 200
    assert proxy.post(PATHS[Api.CHAT], question, {"Prefold-Documents": "faq"}).status_code == 503
    assert proxy.http.get("/prefold/requests", headers={"Authorization": "Bearer None"}).status_code == 401


@capture_logs()  # or the proxy, which is in this process, would log into the command's output
def test_the_commands(start_proxy, tmp_path, monkeypatch):
    monkeypatch.setattr("prefold.admin.requests.SETTLE_SECONDS", 0)
    proxy = start_proxy(admin_token=None)

    def run(*words, input=None, warns="", **env):
        where = {"PREFOLD_URL": proxy.url, "PREFOLD_DATA_DIR": str(tmp_path / "data")}
        result = CliRunner().invoke(app, words, input, NO_TOKENS | where | env, catch_exceptions=False)
        assert result.exit_code == 0, result.output
        assert warns in result.stderr if warns else not result.stderr
        return json.loads(result.stdout)

    assert run("invalidate", "document", "kb/退款 1", "--version", "v4") == {
        "id": "kb/退款 1",
        "version": "v4",
        "revoked": False,
    }
    assert run("invalidate", "document", "kb/退款 1", "--revoke")["revoked"]
    export = run("invalidate", "export")
    saved_on_windows = json.dumps(export, indent=1, ensure_ascii=False).replace("\n", "\r\n")
    for encoding in ("utf-8-sig", "utf-16"):
        assert not run("invalidate", "document", "kb/退款 1", "--restore")["revoked"]
        assert run("invalidate", "load", "-", input=saved_on_windows.encode(encoding))["changed"] == 1
    assert run("invalidate", "permission", "ann", "--deny", "a", "--deny", "b")["denied_documents"] == ["a", "b"]
    assert run("invalidate", "permission", "ann", "--version", "2")["denied_documents"] == ["a", "b"]
    assert run("invalidate", "permission", "ann", "--add-deny", "c", "--allow", "a")["denied_documents"] == ["b", "c"]
    assert run("invalidate", "permission", "ann", "--deny", "d", warns="lifted the denial of b, c.")["lifted"]
    assert run("invalidate", "document", "kb/*", "--revoke", warns="* is not a wildcard")["revoked"]
    assert run("invalidate", "permission", "ann", "--deny-none")["denied_documents"] == []
    assert run("invalidate", "batch", "-", input='{"documents": [{"id": "faq"}]}')["documents"] == 1

    proxy.post(PATHS[Api.CHAT], request(Api.CHAT, [user("?")]), {"Prefold-Principal": "a+b c"})
    assert run("purge", "--principal", "a+b c", "--dry-run")["principal"] == "a+b c"
    assert run("purge", "--principal", "a+b c")["purged"]["requests"] == 1

    for words, env, message in [
        (["purge"], {}, "exactly one"),
        (["invalidate", "document", "a", "--revoke", "--restore"], {}, "neither"),
        (["invalidate", "permission", "ann", "--deny", "a,b"], {}, "Repeat --deny"),
        (["invalidate", "document", "a\tb"], {}, "control character"),
        (["invalidate", "export"], {"PREFOLD_ADMIN_TOKEN": "wrong"}, "needs `Authorization"),
        (["invalidate", "export"], {"PREFOLD_DATA_DIR": str(tmp_path)}, "Set PREFOLD_ADMIN_TOKEN"),
        (["invalidate", "export"], {"PREFOLD_URL": "127.0.0.1"}, "--url must look like"),
    ]:
        with pytest.raises(StartupError, match=message):
            run(*words, **env)
    proxy.stop()
    with pytest.raises(StartupError, match="Is it running"):
        run("invalidate", "export")
