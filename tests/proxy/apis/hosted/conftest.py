import os

import pytest
from anthropic import AnthropicBedrock, AnthropicVertex

from tests.support.clouds import AWS_KEY_ID, AWS_REGION, AWS_SECRET, Bedrock, Vertex


@pytest.fixture(autouse=True)
def made_up_identities(monkeypatch, tmp_path):
    """The clouds' libraries must find nothing of the machine's, and ask no metadata service."""
    for name in [name for name in os.environ if name.startswith(("AWS_", "GOOGLE_", "ANTHROPIC_"))]:
        monkeypatch.delenv(name)
    for name in ("AWS_CONFIG_FILE", "AWS_SHARED_CREDENTIALS_FILE", "BOTO_CONFIG", "GOOGLE_APPLICATION_CREDENTIALS"):
        monkeypatch.setenv(name, str(tmp_path / name))
    values = {"AWS_ACCESS_KEY_ID": AWS_KEY_ID, "AWS_SECRET_ACCESS_KEY": AWS_SECRET, "AWS_REGION": AWS_REGION}
    for name, value in (values | {"AWS_EC2_METADATA_DISABLED": "true", "NO_GCE_CHECK": "true"}).items():
        monkeypatch.setenv(name, value)


class Host:
    def __init__(self, name):
        self.name, self.mock = name, Bedrock() if name == "bedrock" else Vertex()
        self.model = "us.anthropic.claude-opus-5-6-v1:0" if name == "bedrock" else "claude-opus-5-6@default"

    def client(self, proxy, key="cloud-token", **options):
        if self.name == "bedrock":
            return AnthropicBedrock(base_url=proxy.url, api_key=key, max_retries=0, **options)
        place = {"region": "us-east5", "project_id": "acme"}
        return AnthropicVertex(base_url=f"{proxy.url}/v1", access_token=key, max_retries=0, **place, **options)


@pytest.fixture(params=["bedrock", "vertex"])
def host(request, upstream):
    host = Host(request.param)
    upstream.handler = host.mock
    return host
