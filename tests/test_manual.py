"""Every example runs, and so does every command that the README and the guides show."""

import re
import runpy
import shlex
import shutil
from dataclasses import replace
from pathlib import Path

import pytest
from typer.testing import CliRunner

from mfcp_compiler.cli import app
from mfcp_compiler.runs import training
from mfcp_compiler.verify import measurement

ROOT = Path(__file__).parents[1]
BLOCK = re.compile(r"([^\n]*)\n+```(\w*)\n(.*?)```", re.DOTALL)
COMMAND = re.compile(r"(?:^|[ /])mfcp ([^\n#&|>]*)", re.MULTILINE)


@pytest.fixture(autouse=True)
def hurried(monkeypatch, tmp_path):
    """Train for a few steps and measure at a few points, in an empty folder."""
    fit, verify = training.fit, measurement.verify

    def brief_fit(model, settings, **options):
        return fit(model, replace(settings, steps=16, seconds=None, batch=32, width=4), **options)

    monkeypatch.setattr(training, "fit", brief_fit)
    monkeypatch.setattr(measurement, "verify", lambda *a, **k: verify(*a, **k | {"seconds": 0}))
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize("path", sorted(ROOT.glob("examples/*.py")), ids=lambda path: path.name)
@pytest.mark.slow
def test_an_example_runs(path, capsys):
    runpy.run_path(str(path), run_name="__main__")
    printed = capsys.readouterr().out
    assert printed
    assert not re.search(r"\bnan\b", printed)


@pytest.mark.parametrize(
    "page", ["README.md", "docs/tutorial.md", "docs/games.md", "docs/agents.md"]
)
@pytest.mark.slow
def test_the_commands_of_a_page_run(page):
    """A block of TOML or CSV is first saved under the name given on the line before it."""
    for folder in ("problems", "tests/references"):
        shutil.copytree(ROOT / folder, folder)
    ran = []
    for lead, language, body in BLOCK.findall((ROOT / page).read_text(encoding="utf-8")):
        if language in ("toml", "csv"):
            for name in re.findall(rf"`([\w/]+\.{language})`", lead)[-1:]:
                Path(name).write_text(body, encoding="utf-8")
        elif language == "python":
            exec(body, {})
        elif language != "text":
            ran += [run(shlex.split(line)) for line in COMMAND.findall(body.replace("\\\n", ""))]
    assert "train" in ran


def run(words):
    result = CliRunner().invoke(app, words, catch_exceptions=False)
    statuses = (0, 1) if words[0] in ("train", "verify") else (0,)  # too brief to be accepted
    assert result.exit_code in statuses, f"mfcp {shlex.join(words)}\n{result.output}"
    assert result.stdout
    return words[0]
