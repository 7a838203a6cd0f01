"""A real `transformers serve` on localhost, with SmolVLM-256M."""

import socket
import subprocess
import sys
import time
from pathlib import Path

import pytest
import transformers

from lockin_app.commands import cli
from lockin_measure.params import load_params
from lockin_measure.storage.tables import Tables

from ..support import ROOT, write_params

pytestmark = pytest.mark.served


@pytest.fixture
def served(tmp_path):
    """The server's name for the model, and its address. One tile a screenshot keeps the requests quick."""
    source = load_params(ROOT / "params/smolvlm-256m.yaml").model
    folder = str(tmp_path / "model")
    transformers.AutoProcessor.from_pretrained(
        source.name, revision=source.revision, **source.processor
    ).save_pretrained(folder)
    transformers.AutoModelForImageTextToText.from_pretrained(source.name, revision=source.revision).save_pretrained(
        folder
    )
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    command = [Path(sys.executable).with_name("transformers"), "serve", "--host", "127.0.0.1", "--port", str(port)]
    with subprocess.Popen([*command, "--device", "cpu", "--dtype", "float32"]) as server:
        while server.poll() is None:
            with socket.socket() as probe:
                if probe.connect_ex(("127.0.0.1", port)) == 0:
                    break
            time.sleep(0.5)
        yield {"name": folder, "endpoint": f"http://127.0.0.1:{port}/v1", "concurrency": 2}
        server.kill()


def test_a_study_of_histories_runs_through_a_real_server(served, tmp_path, in_process):
    params = write_params(tmp_path, model=served, cohorts={"behavior": 8}, history={"steps": 3})
    assert cli.main(["run", str(params)]) == 0
    tables = Tables(tmp_path / "outputs/study/tables")
    trials = tables["trials"]
    assert trials.reply.str.len().min() > 0
    assert {"top", "bottom"} <= set(trials.outcome)
    assert "through an endpoint" in (tmp_path / "outputs/study/report.html").read_text()
