"""Other people's programs, each installed once into a folder of its own under .cache, and run with no calls home."""

import os
import re
import shutil
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).parents[2]

# Where a program ignores its own switches, the outbound proxy is a dead port on loopback.
OFFLINE = {
    "DO_NOT_TRACK": "1",
    "LANGSMITH_TRACING": "false",
    "LITELLM_LOCAL_MODEL_COST_MAP": "True",
    "LITELLM_LOCAL_ANTHROPIC_BETA_HEADERS": "True",
    "LITELLM_LOCAL_AUTOROUTER_PRESETS": "True",
    "LITELLM_LOCAL_BLOG_POSTS": "True",
    "LITELLM_LOCAL_POLICY_TEMPLATES": "True",
    "LITELLM_TELEMETRY": "False",
    "OPENCODE_DISABLE_AUTOUPDATE": "true",
    "OPENCODE_DISABLE_DEFAULT_PLUGINS": "true",
    "OPENCODE_DISABLE_LSP_DOWNLOAD": "true",
    "OPENCODE_DISABLE_MODELS_FETCH": "true",
    "npm_config_offline": "true",
    **dict.fromkeys(("HTTP_PROXY", "HTTPS_PROXY", "http_proxy", "https_proxy"), "http://127.0.0.1:1"),
    **dict.fromkeys(("NO_PROXY", "no_proxy"), "127.0.0.1,localhost"),
}


def offline_environment(home, **more):
    """Nothing of the user's own is inherited but PATH, so that no real key or setting can be picked up."""
    home.mkdir(parents=True, exist_ok=True)
    return {"PATH": os.environ["PATH"], "HOME": str(home), "LANG": "C.UTF-8", **OFFLINE, **more}


@dataclass(frozen=True)
class Package:
    requirements: tuple[str, ...]

    @property
    def folder(self):
        return ROOT / ".cache" / re.sub(r"[^\w.]+", "-", self.requirements[0]).strip("-")

    @property
    def installed(self):
        return self._receipt.exists() and self._receipt.read_text().split() == list(self.requirements)

    def program(self, name):
        self.install()
        return self._programs / name

    def install(self):
        if not self.installed:
            shutil.rmtree(self.folder, ignore_errors=True)
            self.folder.mkdir(parents=True)
            for command in self._commands():
                assert shutil.which(command[0]), f"{command[0]} is needed to install {self.requirements[0]}"
                subprocess.run(command, check=True, cwd=self.folder, stdout=sys.stderr)
            self._receipt.write_text("\n".join(self.requirements))

    @property
    def _receipt(self):
        return self.folder / "installed.txt"

    @property
    def _programs(self):
        return self.folder / "bin"

    def _commands(self):
        raise NotImplementedError


class Pip(Package):
    def _commands(self):
        yield [sys.executable, "-m", "venv", self.folder]
        yield [self._programs / "pip", "install", "--quiet", "--disable-pip-version-check", *self.requirements]


class Npm(Package):
    @property
    def _programs(self):
        return self.folder / "node_modules" / ".bin"

    def _commands(self):
        yield [
            "npm",
            "install",
            "--prefix",
            self.folder,
            "--no-audit",
            "--no-fund",
            "--loglevel=error",
            *self.requirements,
        ]


class Conda(Package):
    @property
    def _programs(self):
        return self.folder / "env" / "bin"

    def _commands(self):
        channel = ["--override-channels", "--channel", "conda-forge"]
        yield [
            "micromamba",
            "create",
            "--yes",
            "--quiet",
            "--prefix",
            self.folder / "env",
            *channel,
            *self.requirements,
        ]


class Deb(Package):
    """Unpacked, not installed: no service starts, and no root is needed."""

    @property
    def _programs(self):
        return self.folder / "usr" / "bin"

    def _commands(self):
        yield ["apt-get", "download", "--quiet", *self.requirements]
        for archive in self.folder.glob("*.deb"):
            yield ["dpkg-deb", "--extract", archive, self.folder]


LITELLM = Pip(("litellm[proxy]==1.108.22",))
