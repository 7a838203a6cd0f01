"""Models from a local folder, and one clear message for each that cannot be used."""

import importlib.util
import json
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from os import environ

import pandas as pd
import pytest
import torch
import transformers

from lockin_app.commands import cli
from lockin_measure.model import loading
from lockin_measure.params import ModelParams
from lockin_utils import LockinError, open_run

from .. import tiny
from ..support import lockin, write_params
from .test_engine import IMAGES, QUERIES

TORCHVISION = importlib.util.find_spec("torchvision") is not None


def load(folder, **settings):
    return loading.load_engine(ModelParams(name=str(folder), **settings), IMAGES[0], QUERIES)


@pytest.mark.skipif(not TORCHVISION, reason="the real Qwen processor needs torchvision; environment.yml has it")
@pytest.mark.parametrize("task", ["quadrant", "horizontal"])
def test_an_mrope_model_runs_from_a_local_folder_with_its_real_processor(tmp_path, task):
    tiny.save_qwen(tmp_path / "model")
    size = {"size": {"shortest_edge": 256, "longest_edge": 2048}}
    model = {"name": "../model", "device_map": "cpu", "processor": size}
    params = write_params(tmp_path, model=model, task=task, scenes={"level": "hard"})
    assert cli.main(["run", str(params)]) == 0
    run = open_run(tmp_path / "outputs/study")
    assert type(run.measurements.local.model._engine.prompter.processor) is transformers.Qwen3VLProcessor
    assert run.measurements.model_info["self_check"] < 1e-4
    assert pd.read_csv(run.folder / "tables/trials.csv").margin.nunique() > 50
    assert (run.folder / "report.html").exists()


@pytest.mark.skipif(TORCHVISION, reason="torchvision is installed")
def test_a_missing_torchvision_is_named(tmp_path):
    tiny.build("qwen3_vl").save_pretrained(tmp_path)
    tiny.tokenizer().save_pretrained(tmp_path)
    classes = {"processor_class": "Qwen3VLProcessor", "image_processor_type": "Qwen2VLImageProcessor"}
    (tmp_path / "preprocessor_config.json").write_text(json.dumps(classes))
    with pytest.raises(LockinError, match="needs torchvision"):
        load(tmp_path)


def test_a_text_only_model_is_named(tmp_path):
    transformers.GPT2Config().save_pretrained(tmp_path)
    with pytest.raises(LockinError, match="gpt2 model, which does not read images"):
        load(tmp_path)


def test_remote_code_runs_only_on_request(tmp_path):
    (tmp_path / "config.json").write_text(json.dumps({"model_type": "own", "auto_map": {"AutoConfig": "own.Config"}}))
    (tmp_path / "own.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w').close()")
    with pytest.raises(LockinError, match=r"set `trust_remote_code`"):
        load(tmp_path)
    assert not (tmp_path / "ran").exists()


def test_running_out_of_memory_while_loading_is_named(tmp_path, monkeypatch):
    def too_large(*_args, **_settings):
        raise RuntimeError("DefaultCPUAllocator: can't allocate memory")

    monkeypatch.setattr(transformers.AutoConfig, "from_pretrained", too_large)
    with pytest.raises(LockinError, match="ran out of memory"):
        load(tmp_path)


@pytest.mark.parametrize(
    ("status", "code", "message"), [(403, "GatedRepo", "is gated"), (404, "RepoNotFound", "Check the spelling")]
)
def test_a_gated_or_missing_model_gets_one_message(tmp_path, status, code, message):
    class Hub(BaseHTTPRequestHandler):
        def do_HEAD(self):
            self.send_response(status)
            self.send_header("X-Error-Code", code)
            self.end_headers()

        do_GET = do_HEAD

    with HTTPServer(("127.0.0.1", 0), Hub) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        hub = {"HF_ENDPOINT": f"http://127.0.0.1:{server.server_port}", "HF_HOME": str(tmp_path), "NO_PROXY": "*"}
        done = lockin("check", write_params(tmp_path), env=environ | hub | {"HF_HUB_OFFLINE": "0"})
        server.shutdown()
    assert done.returncode == 1
    assert message in done.stderr
    assert len(done.stderr.splitlines()) == 1


@pytest.mark.parametrize("package", ["bitsandbytes", "gptqmodel", "num2words"])
def test_a_missing_package_is_named_and_torchvision_is_not_blamed(tmp_path, monkeypatch, package):
    def needs(*_args, **_settings):
        raise ImportError(f"Using this requires {package}: `pip install {package}`")

    monkeypatch.setattr(transformers.AutoConfig, "from_pretrained", needs)
    with pytest.raises(LockinError, match=f"pip install {package}") as caught:
        load(tmp_path)
    assert "torchvision" not in str(caught.value)


def test_a_torchvision_that_does_not_match_torch_is_named(tmp_path):
    tiny.save_llava(tmp_path / "model")
    (tmp_path / "site/torchvision-0.1.0.dist-info").mkdir(parents=True)
    (tmp_path / "site/torchvision-0.1.0.dist-info/METADATA").write_text("Name: torchvision\nVersion: 0.1.0\n")
    (tmp_path / "site/torchvision.py").write_text("raise RuntimeError('operator torchvision::nms does not exist')")
    params = write_params(tmp_path, model={"name": "../model"})
    done = lockin("check", params, env=environ | {"PYTHONPATH": str(tmp_path / "site")})
    assert done.stderr.startswith("lockin: The installed torchvision does not match torch")


@pytest.mark.parametrize(("native", "dtype"), [(True, "bfloat16"), (False, "float32")])
def test_emulated_bfloat16_is_not_chosen(monkeypatch, native, dtype):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "is_bf16_supported", lambda including_emulation=True: native or including_emulation)
    assert loading.choose_dtype(ModelParams(name="a")) == dtype
