"""Reads the files in deploy/."""

import json
from pathlib import Path

import yaml

DEPLOY = Path(__file__).parents[2] / "deploy"


def load(name):
    return yaml.safe_load((DEPLOY / name).read_text())


def alert_queries():
    return [rule["expr"] for group in load("prometheus/alerts.yml")["groups"] for rule in group["rules"]]


def dashboard_queries():
    panels = json.loads((DEPLOY / "grafana/dashboard.json").read_text())["panels"]
    return [target["expr"] for panel in panels for target in panel["targets"]]


def send_some_of_everything(proxy):
    """A labelled series exists only once it has counted something: a reply, a warning and a refusal."""
    question = {"model": "gpt-5.4", "input": "Hello"}
    assert proxy.post("/v1/responses", question).is_success
    assert proxy.post("/v1/responses", question | {"previous_response_id": "resp_1"}).is_success
    assert proxy.post("/v1/responses", question, {"Prefold-Budget": "1"}).is_client_error
    proxy.flush()
