"""Each file in deploy/, checked with its own tool. No container is built or run."""

import json
import os
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import httpx2
import yaml

from tests.integration.servers import free_port, serving
from tests.support.background import wait_for
from tests.support.deploy import DEPLOY, dashboard_queries, load, send_some_of_everything
from tests.support.packages import ROOT, Conda, Deb, Npm, Pip, offline_environment
from tests.support.proxy import ProxyClient
from tests.support.wire import agent_run, request

TOOLS = Conda(("docker-compose=5.5.1", "kubernetes-client=1.34.3"))
PROMETHEUS = Deb(("prometheus",))  # conda-forge's has no promtool
SCHEMAS = Pip(("kubernetes-validate==1.37.0",))
LINTER = Npm(("dockerfile-utils@0.16.3",))


def run(*command, **options):
    done = subprocess.run(command, capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def prometheus_program(name):
    return shutil.which(name) or PROMETHEUS.program(name)


def test_the_dockerfile_passes_its_linter():
    assert run(LINTER.program("dockerfile-utils"), "lint", DEPLOY / "Dockerfile").strip() == ""


def test_the_build_stage_makes_a_proxy_that_works_with_composes_redis(upstream, tmp_path):
    """Its RUN lines are run here, on a copy of what .dockerignore lets through."""
    context, installed = tmp_path / "src", tmp_path / "opt"
    context.mkdir()
    for name in re.findall(r"^!(.+)", (ROOT / ".dockerignore").read_text(), re.MULTILINE):
        (shutil.copytree if (ROOT / name).is_dir() else shutil.copy)(ROOT / name, context / name)
    run(sys.executable, "-m", "venv", tmp_path / "base")
    build_stage = (DEPLOY / "Dockerfile").read_text().replace("\\\n", "").split("\nFROM ")[1]
    for step in re.findall(r"^RUN (.+)", build_stage.replace("/opt/prefold", str(installed)), re.MULTILINE):
        run(step, shell=True, cwd=context, env=os.environ | {"PATH": f"{tmp_path}/base/bin:{os.environ['PATH']}"})
    shutil.rmtree(context)
    assert not list(installed.glob("lib/*/site-packages/pytest"))
    run(installed / "bin/python", "-c", "import botocore, google.auth, prefold.tracing.spans")

    redis_port, port = free_port(), free_port()
    redis = [*shlex.split(load("compose.yaml")["services"]["redis"]["command"]), "--bind", "127.0.0.1", "--port"]
    settings = {"PORT": port, "UPSTREAM": upstream.url, "BUDGET": 4000, "ADMIN_TOKEN": "0123456789abcdef" * 2}
    settings |= {"REDIS": f"redis://127.0.0.1:{redis_port}", "DATA_DIR": tmp_path / "unused"}
    environment = offline_environment(tmp_path / "home", **{f"PREFOLD_{k}": str(v) for k, v in settings.items()})
    with (
        serving([*redis, str(redis_port)], redis_port, cwd=tmp_path),
        serving([installed / "bin/prefold", "serve"], port, cwd=tmp_path, env=environment) as url,
    ):
        proxy = ProxyClient(url)
        assert "fold" in proxy.post("/v1/chat/completions", request("chat", agent_run(40))).headers["Prefold-Actions"]
        assert proxy.http.get("/readyz").json()["store"] == "ok"
        assert proxy.http.get("/prefold/").is_success
        [health_check] = re.findall(r'CMD (\["python".+)', (DEPLOY / "Dockerfile").read_text())
        run(installed / "bin/python", *json.loads(health_check.replace("8787", str(port)))[1:])
    assert not (tmp_path / "unused").exists(), "with Redis, the file system can be read-only"


def test_compose_accepts_the_file_and_all_that_it_mounts_exists(tmp_path):
    environment = offline_environment(tmp_path, PREFOLD_ADMIN_TOKEN="token", GRAFANA_PASSWORD="password")
    services = yaml.safe_load(run(TOOLS.program("docker-compose"), "config", cwd=DEPLOY, env=environment))["services"]

    assert set(services) == {"prefold", "redis", "prometheus", "grafana"}
    for service in services.values():
        assert all(Path(volume["source"]).exists() for volume in service["volumes"] if volume["type"] == "bind")
        assert all(port["host_ip"] == "127.0.0.1" for port in service.get("ports", ()))


def test_the_manifests_build_and_fit_the_kubernetes_schemas(tmp_path):
    environment, built = offline_environment(tmp_path), tmp_path / "built.yaml"
    built.write_text(run(TOOLS.program("kubectl"), "kustomize", DEPLOY / "kubernetes", env=environment))

    report = run(SCHEMAS.program("kubernetes-validate"), "--strict", "-k", "1.34", built, env=environment)

    kinds = {resource["kind"]: resource for resource in yaml.safe_load_all(built.read_text())}
    assert report.count("passed for resource") == len(kinds) == 5
    labels = kinds["Deployment"]["spec"]["template"]["metadata"]["labels"]
    assert (
        kinds["Service"]["spec"]["selector"]
        == kinds["PodDisruptionBudget"]["spec"]["selector"]["matchLabels"]
        == labels
    )


def test_promtool_accepts_the_configuration_and_the_alerts_fire_when_they_should():
    run(prometheus_program("promtool"), "check", "config", DEPLOY / "prometheus/prometheus.yml")
    run(prometheus_program("promtool"), "test", "rules", Path(__file__).with_name("alerts_test.yml"))


def test_every_dashboard_query_finds_data_in_a_prometheus_that_scrapes_the_proxy(proxy, tmp_path):
    send_some_of_everything(proxy)
    job = {"job_name": "prefold", "static_configs": [{"targets": [proxy.url.removeprefix("http://")]}]}
    (tmp_path / "prometheus.yml").write_text(
        yaml.safe_dump({"global": {"scrape_interval": "1s"}, "scrape_configs": [job]})
    )
    port = free_port()
    flags = ["--config.file=prometheus.yml", "--storage.tsdb.path=series", f"--web.listen-address=127.0.0.1:{port}"]

    with serving([prometheus_program("prometheus"), *flags], port, cwd=tmp_path) as url:

        def finds(query):
            query = re.sub(r"\$__\w+", "5m", query).replace("$tenant", ".*")
            reply = httpx2.get(f"{url}/api/v1/query", params={"query": query}, trust_env=False)
            return reply.is_success and reply.json()["data"]["result"]

        wait_for(lambda: finds("count_over_time(up[5m]) > 2"), 60)
        assert [query for query in dashboard_queries() if not finds(query)] == []
