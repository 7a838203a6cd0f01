"""A bad params file stops at once, with the key and the remedy."""

import re

import pytest
from pydantic import BaseModel

from lockin_app.commands import cli
from lockin_measure.params import load_params, schema

from ..support import ROOT, write_params


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"analysis": {"rnak": 3}}, "analysis.rnak: unknown key; did you mean `rank`"),
        ({"dataset": {"path": "x.csv", "windw": 3}}, "dataset.windw: unknown key; did you mean `window`"),
        ({"analysis": {"strength": "0.5"}}, r"not '0.5' \(remove the quotes\)"),
        ({"cohorts": {"geometry": 10_000_000}}, "cohorts.geometry: at most 20,000"),
        ({"cohorts": {"geometry": 4}}, "at least 8, or 0"),
        ({"prompts": {"control": "the {target:d}"}}, "prompts.control: .*format that this text cannot have"),
        ({"prompts": {"control": "the {target!x}"}}, "prompts.control: "),
        ({"dataset": {"path": "x.csv", "unit": "inches"}}, "dataset.unit: 'inches' is not a unit"),
        ({"analysis": {"rank": 25}}, "analysis.rank: rank 25 is above the 24 pairs .* Lower it to 24"),
        ({"analysis": {"folds": 9}}, "analysis.folds: 9 folds need as many"),
        ({"task": "diagonal"}, "task: .*'vertical'"),
        ({"model": "org/name"}, "model: expected indented"),
        ({"prompts": {"options": [True, False]}}, "prompts.options.0: .*in quotes"),
        ({"prompts": {"options": ["up", "up"]}}, "prompts.options: .* 2 different"),
        ({"prompts": {"options": ["bottom", "top"]}}, "prompts.options: .* order top, bottom"),
        ({"prompts": {"wordings": {3: ["{button} was {place}"]}}}, "{button} is not a placeholder"),
        ({"prompts": {"conditions": {"stale": ["x"]}}}, "`stale` is built in"),
        ({"dataset": "absent.csv"}, "absent.csv does not exist"),
    ],
)
def test_a_bad_value_is_refused_before_the_model_loads(tmp_path, capsys, changes, message):
    assert cli.main(["run", str(write_params(tmp_path, **changes))]) == 1
    assert re.search(message, capsys.readouterr().err)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("model: {name: a}\nmodel: {name: b}", "given twice"),
        ("prompts: {wordings: {+3: [a], 3: [b]}}", "given twice"),
        ("model: [", "YAML"),
        ("", "key: value"),
        ("a: " + "[" * 5000 + "]" * 5000, "too deeply"),
    ],
    ids=range(5),
)
def test_bad_yaml_is_refused(tmp_path, capsys, text, message):
    (tmp_path / "p.yaml").write_text(text)
    assert cli.main(["run", str(tmp_path / "p.yaml")]) == 1
    assert message in capsys.readouterr().err


def test_another_spelling_of_a_number_is_that_number(tmp_path):
    (tmp_path / "p.yaml").write_text("model: {name: a}\nseed: 2.0\nanalysis: {strength: 1e-3, rank: 4.0}")
    params = load_params(tmp_path / "p.yaml")
    assert repr([params.seed, params.analysis.strength, params.analysis.rank]) == "[2, 0.001, 4]"


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_saved_on_windows_reads_alike(tmp_path, encoding):
    clean = ROOT / "params/quick.yaml"
    (tmp_path / "p.yaml").write_text(clean.read_text(), encoding, newline="\r\n")
    assert load_params(tmp_path / "p.yaml") == load_params(clean)


@pytest.mark.parametrize("path", sorted(ROOT.glob("params/*.yaml")), ids=lambda path: path.stem)
def test_shipped_params_are_valid_and_the_large_ones_hard(path):
    loaded = load_params(path)
    is_hard = loaded.dataset or (loaded.task, loaded.scenes.level) == ("quadrant", "hard")
    assert "SmolVLM" in loaded.model.name or is_hard


def test_every_key_is_in_the_reference():
    sections = [kind for kind in vars(schema).values() if isinstance(kind, type) and issubclass(kind, BaseModel)]
    keys = {key for section in sections if section is not BaseModel for key in section.model_fields}
    assert keys <= set(re.findall(r"`(\w+)`", (ROOT / "docs/params.md").read_text()))


def test_empty_sections_and_capitals_are_understood(tmp_path):
    (tmp_path / "p.yaml").write_text("model:\n  name: a\n  processor:\n  dtype: Float32\nprompts:\nrule: CALIBRATED\n")
    (tmp_path / "clean.yaml").write_text("model: {name: a, dtype: float32}\nrule: calibrated\n")
    assert load_params(tmp_path / "p.yaml") == load_params(tmp_path / "clean.yaml")


@pytest.mark.parametrize(
    ("written", "minutes"), [("2:00:00", 120), ("0:30:01", 31), ("1-12", 2160), ("1-00:30:00", 1470), ("060", 60)]
)
def test_a_number_is_what_its_reader_sees(tmp_path, written, minutes):
    (tmp_path / "p.yaml").write_text(f"model: {{name: a/b}}\nseed: 010\nslurm:\n  minutes: {written}\n")
    params = load_params(tmp_path / "p.yaml")
    assert (params.slurm.minutes, params.seed) == (minutes, 10)


@pytest.mark.parametrize("line", ["slurm:\n  minutes: 2:00", "analysis:\n  strength: 1:30.5", "seed: 1:30"])
def test_a_time_is_never_read_in_base_60(tmp_path, capsys, line):
    (tmp_path / "p.yaml").write_text(f"model: {{name: a/b}}\n{line}\n")
    assert cli.main(["run", str(tmp_path / "p.yaml")]) == 1
    assert line.rpartition(" ")[2] in capsys.readouterr().err
