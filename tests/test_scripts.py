"""Text in other scripts, and text that looks like markup."""

import json

import pandas as pd
import pytest
import tokenizers
import transformers
from bs4 import BeautifulSoup
from nbconvert.filters import markdown2html_mistune

from lockin_measure.model.spelling import spell, spell_in_order
from lockin_measure.spacing import is_open
from lockin_utils import Task, open_run
from lockin_utils.analysis.gate import Gate

from .support import write_params

KOREAN = {
    "task": {
        "question": "{control} 어디?",
        "prefill": "위치는",
        "places": ["위", "아래"],
        "grid": [1, 2],
        "step": "단계",
    },
    "prompts": {"control": "“{target}” 버튼"},
    "history": {"steps": 3},
}


@pytest.mark.parametrize(
    ("prefill", "answer", "reply"),
    [
        ("위치는", "위", "위치는 위."),
        ("위치는 ", "위", "위치는 위."),
        ("答案是", "上面", "答案是上面。"),
        ("答案是 ", "上面", "答案是 上面。"),
        ("编号是", "12", "编号是12。"),
        ("ボタンは", "上", "ボタンは上。"),
        ("ปุ่มอยู่", "บน", "ปุ่มอยู่บน."),
        ("It is 👉", "👍", "It is 👉 👍."),
        ("It is (", "B", "It is (B."),
        ("It is", "top", "It is top."),
    ],
)
def test_a_reply_is_spaced_as_its_script_is_and_as_it_is_scored(prefill, answer, reply):
    assert Task(question="?").written(prefill, answer) == reply
    assert is_open(prefill) == (f" {answer}" not in reply)


def test_a_stored_korean_study_keeps_its_spacing_and_its_params_file_gets_the_right_one(tmp_path):
    stored = open_run(write_params(tmp_path, spacing="by_width", **KOREAN))
    (stored.folder / "tables").mkdir()
    (stored.folder / "tables/trials.csv").write_text("item\n")
    manifest = json.loads((stored.folder / "manifest.json").read_text())
    del manifest["spacing"], manifest["params"]["spacing"]  # as release 0.3 wrote it
    (stored.folder / "manifest.json").write_text(json.dumps(manifest))

    by_folder, by_params = open_run(stored.folder), open_run(write_params(tmp_path, **KOREAN))
    assert by_folder.folder == stored.folder != by_params.folder
    assert by_folder.design.query("force == 3").note.str.contains("위치는(?:위|아래)。").all()
    assert by_params.design.query("force == 3").note.str.contains(r"위치는 (?:위|아래)\.").all()


def byte_tokenizer(kind):
    if kind == "byte level":
        vocabulary = {
            name: number for number, name in enumerate(sorted(tokenizers.pre_tokenizers.ByteLevel.alphabet()))
        }
        core = tokenizers.Tokenizer(tokenizers.models.BPE(vocabulary, []))
        core.pre_tokenizer = tokenizers.pre_tokenizers.ByteLevel(add_prefix_space=False)
        core.decoder = tokenizers.decoders.ByteLevel()
    else:
        vocabulary = {f"<0x{byte:02X}>": byte for byte in range(256)}
        core = tokenizers.Tokenizer(tokenizers.models.BPE(vocabulary, [], byte_fallback=True))
        core.decoder = tokenizers.decoders.ByteFallback()
    return transformers.PreTrainedTokenizerFast(tokenizer_object=core)


@pytest.mark.parametrize("kind", ["byte level", "byte fallback"])
def test_a_token_that_is_part_of_a_character_can_be_read(kind):
    tokenizer = byte_tokenizer(kind)
    ids = tokenizer.encode("a 위ß")
    assert spell_in_order(tokenizer, ids) == ["a", " ", "위…", "…위…", "…위", "ß…", "…ß"]
    assert spell(tokenizer, ids[:5]) == ["a", " ", r"\xec", r"\x9c", r"\x84"]


@pytest.mark.parametrize("label", ["*a* _b_", "<img src=x>", "[x](y)", "$5 and $6", "`a` & b\n# c"])
def test_the_gate_shows_a_label_as_it_is(label):
    numbers = {"accuracy": 0.5, "accuracy_low": 0.4, "accuracy_high": 0.55, "chance": 0.5, "n": 9, "clears": False}
    gate = Gate.from_table(pd.DataFrame([{"rule": "raw", "answer": label, **numbers}]), "raw")
    page = BeautifulSoup(markdown2html_mistune(gate._repr_markdown_()), "html.parser")
    assert label in repr(gate)
    assert page.find(class_="mathjax_ignore").text == label
    assert {tag.name for tag in page.find_all()} == {"blockquote", "p", "strong", "span"}
