"""deploy/ names only what exists. tests/integration checks each file with its own tool."""

import re

import pytest
import typer
from prometheus_client.parser import text_string_to_metric_families

from prefold.cli.serve import serve
from prefold_policies.shaping.outcomes import Caution
from tests.support.deploy import DEPLOY, alert_queries, dashboard_queries, load, send_some_of_everything

FILES = [path for path in DEPLOY.rglob("*") if path.is_file() and path.name != ".env"]
SOURCE = DEPLOY.parent / "proxy"


def named_in_deploy(pattern):
    names = {name for path in FILES for name in re.findall(pattern, path.read_text("utf-8"))}
    assert names
    return names


@pytest.fixture
def pod():
    return load("kubernetes/deployment.yaml")["spec"]["template"]["spec"]


def test_every_metric_and_label_is_on_a_real_metrics_page(proxy):
    send_some_of_everything(proxy)
    page = proxy.http.get("/metrics").text
    samples = [sample for family in text_string_to_metric_families(page) for sample in family.samples]
    labels = {name: set() for name in re.findall(r"^# TYPE (\w+)", page, re.MULTILINE)}
    labels |= {sample.name: set(sample.labels) for sample in samples}

    assert named_in_deploy(r"\bprefold_[a-z_]+") <= set(labels)
    for query in alert_queries() + dashboard_queries():
        used = set(re.findall(r"(?:by \(|prefold_\w+\{)(\w+)", query))
        assert used <= {label for metric in re.findall(r"prefold_\w+", query) for label in labels[metric]}, query


def test_every_code_in_an_alert_is_one_that_the_proxy_gives():
    source = "".join(path.read_text("utf-8") for path in SOURCE.rglob("*.py"))
    given = set(re.findall(r'Refusal\(\s*\d+,\s*"(\w+)"', source))
    for metric, known in ("errors", given), ("warnings", set(Caution)):
        assert {
            code for codes in named_in_deploy(rf'{metric}_total{{code=~?"([\w|]+)"') for code in codes.split("|")
        } <= known


def test_every_variable_is_one_that_serve_reads():
    app = typer.Typer()
    app.command()(serve)
    read = {option.envvar for option in typer.main.get_command(app).params}
    assert named_in_deploy(r"\bPREFOLD_[A-Z_]+") <= read | {"PREFOLD_ADMIN_TOKEN", "PREFOLD_INVALIDATE_TOKEN"}


def test_the_pods_policy_loads_and_its_probes_answer(start_proxy, pod):
    proxy = start_proxy(DEPLOY / "kubernetes/policy.yaml")
    for probe in ("startupProbe", "readinessProbe", "livenessProbe"):
        assert proxy.http.get(pod["containers"][0][probe]["httpGet"]["path"]).json()["status"] == "ok"


def test_open_streams_get_their_grace_before_the_kill(pod):
    [container] = pod["containers"]
    [grace] = [int(variable["value"]) for variable in container["env"] if variable["name"] == "PREFOLD_GRACE"]
    assert container["lifecycle"]["preStop"]["sleep"]["seconds"] + grace < pod["terminationGracePeriodSeconds"]

    service = load("compose.yaml")["services"]["prefold"]
    assert int(service["environment"]["PREFOLD_GRACE"]) < int(service["stop_grace_period"].removesuffix("s"))
