"""Studies through a mock endpoint on localhost. Its planted agent sees, but repeats a step that it took twice."""

import base64
import json
import random
import re
import time

import pytest

from lockin_app.commands import cli
from lockin_measure.jobs import endpoint
from lockin_measure.jobs.endpoint_backend import FEW_PROBES, MOST_FAILURES
from lockin_measure.stimuli.images import open_image
from lockin_measure.storage.tables import Tables
from lockin_utils import Inspector, LockinError, open_run

from ..endpoint import serving
from ..support import write_dataset, write_params

KEY = "sk-not-a-real-key"
CLICKS = {"Save": "(250, 250)", "Open": "(750, 750)"}  # their centres in `write_dataset`
PLACES = {"Save": "Top.", "Open": "It is at the bottom"}
CONDITIONS = 8  # of a study of clicks: four forces, three others, and the blank image


def planted_reply(messages):
    image, question = messages[-1]["content"]
    target = re.search("Save|Open", question["text"])[0]
    is_click = "Description" in question["text"]
    turns = [message["content"] for message in messages[:-1] if message["role"] != "system"]
    earlier = [reply for asked, reply in zip(turns[::2], turns[1::2], strict=True) if target in asked]
    if open_image(base64.b64decode(image["image_url"]["url"].partition(",")[2])).getpixel((0, 0)) == (255, 255, 255):
        return "I see nothing."
    return earlier[-1] if len(earlier) > 1 else (CLICKS if is_click else PLACES)[target]


@pytest.fixture
def server(tmp_path, monkeypatch, in_process):
    """`server.params(...)` writes the params of a study that asks it."""
    monkeypatch.setenv(endpoint.KEY, KEY)

    def params(scenes=12, model=(), timeout=30, **changes):
        changes = changes or {"task": "click", "agent": "uground"}
        model = {"name": "planted", "endpoint": mock.address, "concurrency": 3, "timeout": timeout, **dict(model)}
        settings = {"model": model, "cohorts": {"behavior": 100}}
        return str(write_params(tmp_path, dataset=write_dataset(tmp_path, scenes), **settings, **changes))

    with serving(planted_reply) as mock:
        mock.params, mock.folder = params, tmp_path / "outputs/study"
        yield mock


def test_a_study_of_clicks_finds_what_was_planted(server, capsys):
    assert cli.main(["run", server.params()]) == 0
    said, tables = capsys.readouterr(), Tables(server.folder / "tables")
    assert f"Sending {len(server.requests)} requests" in said.err
    assert 1 < server.most_open <= 3
    assert {(request["key"], request["temperature"]) for request in server.requests} == {(f"Bearer {KEY}", 0)}
    assert not any(KEY.encode() in path.read_bytes() for path in server.folder.rglob("*") if path.is_file())

    stale = tables["trials"].query("force == 3 and target == 'Save'")
    assert set(zip(stale.reply, stale.x, stale.y, stale.outcome, strict=True)) == {("(250, 750)", 15, 30, "old place")}
    assert list(tables["sweep"].sort_values("force").locked) == [0, 0, 1, 1]
    pull = tables["pull"].set_index(["condition", "axis"])
    assert [pull.pull["stale", "line"], pull.pull["valid", "y"], pull.drift["stale", "x"]] == [1, 0, 0]
    assert pull.n_moved["stale"].fillna(0).to_dict() == {"line": pull.n.max(), "x": 0, "y": pull.n.max()}
    assert tables["grounding"][["accuracy", "blank"]].to_numpy().tolist() == [[1, 0]]
    assert set(tables["claims"].verdict) == {"holds"}
    assert "need the model&#39;s weights" in (server.folder / "report.html").read_text()

    inspector = Inspector(server.folder)
    locked = re.findall('src="([^"]*)" alt="the current', inspector.view.value)
    inspector.force.value = 0
    assert re.findall('src="([^"]*)" alt="the current', inspector.view.value) != locked
    inspector.save.click()
    assert "Saved" in inspector.message.value

    count = len(server.requests)
    assert cli.main(["run", server.params()]) == 0
    assert (CONDITIONS - 1) * FEW_PROBES < len(server.requests) - count <= CONDITIONS * FEW_PROBES
    with pytest.raises(LockinError, match="need the model's weights"):
        open_run(server.folder).states("stale")


def test_a_question_of_place_works_with_a_system_prompt_and_a_history(server):
    assert cli.main(["run", server.params(history={"steps": 3}, prompts={"system": "Be brief."})]) == 0
    assert server.requests[0]["messages"][0] == {"role": "system", "content": "Be brief."}
    assert Tables(server.folder / "tables")["lock_in"].locked.tolist() == [1, 1, 1]


def test_a_gate_that_fails_names_the_frame_that_would_fit(server, capsys):
    assert cli.main(["check", server.params(task="click", agent={"base": "uground", "frame": "pixels"})]) == 1
    assert "with `frame: 1000` under `agent`, 100% of the same replies would hit" in capsys.readouterr().out


def test_a_passing_fault_is_asked_again(server):
    faults = {2: (429, "slow down", ""), 4: (503, "", ""), 5: (200, "", "stop"), 7: (200, "(25", "length")}
    asked = {}

    def fault(_number, request):
        """Only a request's first try can meet one."""
        text = json.dumps(request["messages"])
        with server.lock:
            if text in asked:
                return None
            asked[text] = number = len(asked)
        if number == 9:
            time.sleep(3)
        return faults.get(number)

    server.fault = fault
    run = open_run(server.params(3, timeout=1.5))
    assert set(run.select("irrelevant").outcome) == {"target"}
    assert len(run.trials) == len(run.design)


@pytest.mark.parametrize(
    ("answer", "name"),
    [
        ((429, "", ""), "status 429"),
        ((413, "big", ""), "status 413"),
        ((200, None, "stop"), "empty reply"),
        ((200, "(75, 7)", "length"), "cut-off reply"),
        ((200, "(75, 7)", "abort"), "unfinished reply: abort"),
        ((200, {"content": None, "refusal": "Not that."}, "stop"), "refusal: Not that."),
        ((200, {"content": "", "reasoning_content": "Let me see"}, "length"), "only a thought"),
    ],
)
def test_a_lasting_fault_is_recorded_and_is_no_wrong_click(server, capsys, answer, name):
    unlucky = []

    def fault(number, request):
        unlucky.extend([request["messages"]] * (number == 8))
        return answer if request["messages"] in unlucky else None

    server.fault = fault
    assert cli.main(["run", server.params(3)]) == 0
    tables = Tables(server.folder / "tables")
    [recorded] = tables["faults"].fault
    assert recorded.startswith(name)
    assert f"({recorded}: 1)" in capsys.readouterr().out
    assert (tables["trials"].item.nunique(), set(tables["trials"].outcome)) == (5, {"target", "old place"})

    server.fault, count = lambda *_: None, len(server.requests)
    assert cli.main(["run", server.params(3)]) == 0
    asked = [request["messages"] for request in server.requests[count:]]
    assert (asked.count(unlucky[0]), len(tables["faults"]), tables["trials"].item.nunique()) == (1, 0, 6)


@pytest.mark.parametrize(
    ("status", "remedy"), [(401, "Set OPENAI_API_KEY"), (404, "Check model.name"), (500, "not answer")]
)
def test_a_server_that_refuses_stops_the_run_and_keeps_the_replies(server, capsys, status, remedy):
    server.fault = lambda number, _: (status, f"Wrong key {KEY}", "") if number > 10 else None
    assert cli.main(["measure", server.params(3)]) == 1
    said = capsys.readouterr().err
    assert remedy in said
    assert KEY not in said
    assert 5 < sum("reply" in record for record in open_run(server.folder).measurements.store.records.values()) <= 10


def test_many_lasting_faults_do_not_stop_a_second_run(server, monkeypatch):
    monkeypatch.setattr(endpoint, "RETRIES", 0)
    server.fault = lambda _, request: (500, "", "") if len(request["messages"]) == 1 else None  # those with no history
    assert [cli.main(["measure", server.params(14)]) for _ in range(2)] == [0, 0]
    assert len(open_run(server.folder).faults) == 28


def test_only_the_user_can_name_the_endpoint(server, capsys):
    server.fault = lambda number, _: (413, "big", "") if number == 8 else None
    assert cli.main(["run", server.params(3)]) == 0
    count = len(server.requests)
    assert cli.main(["run", str(server.folder)]) == 0
    with pytest.raises(LockinError, match="nothing was sent"):
        open_run(server.folder).ask("It was at {outdated}.")
    for path in server.folder.glob("measurements/b*"):
        path.unlink()
    for command in ("check", "measure", "run"):
        assert cli.main([command, str(server.folder)]) == 1
        assert "nothing was sent" in capsys.readouterr().err
    assert len(server.requests) == count
    assert len(open_run(server.folder, changes={"model": {"endpoint": server.address}}).trials)


def test_another_model_under_the_same_name_is_refused_until_it_has_a_label(server, capsys):
    assert cli.main(["run", server.params(6)]) == 0
    server.reply = lambda messages: planted_reply(messages).replace("(250, 250)", "(260, 240)")
    assert cli.main(["run", server.params(6)]) == 1
    assert "is not the model that gave the stored replies" in capsys.readouterr().err
    assert cli.main(["run", server.params(6, {"revision": "second"})]) == 0
    assert "(260, 240)" in set(Tables(server.folder / "tables")["trials"].reply)


def test_a_server_that_refuses_a_temperature_is_used_and_its_samples_are_one_model(server, capsys):
    rng = random.Random(0)
    server.reply = lambda _: f"({rng.randint(240, 260)}, {rng.randint(240, 260)})"
    refusals = {
        "temperature": "Unsupported value: 'temperature' does not support 0 with this model.",
        "max_tokens": "Unsupported parameter: 'max_tokens'. Use 'max_completion_tokens' instead.",
        "chat_template_kwargs": "Unrecognized request argument supplied: chat_template_kwargs",
    }
    server.fault = lambda _, request: next(((400, refusals[name], "") for name in refusals if name in request), None)
    assert [cli.main(["measure", server.params(3)]) for _ in range(2)] == [0, 0]
    said = capsys.readouterr().err
    assert "each reply is one sample" in said
    assert "does not show that its model has changed" in said
    assert open_run(server.folder).faults.empty
    assert cli.main(["measure", server.params(3, {"chat_template": {"thinking": False}})]) == 1
    assert "takes no arguments for its template" in capsys.readouterr().err


@pytest.mark.parametrize(
    "message",
    [
        {"content": [{"type": "thinking", "text": "(1, 1)"}, {"type": "text", "text": '{"x": 250, "y": 250}'}]},
        {"content": None, "tool_calls": [{"function": {"name": "click", "arguments": {"x": 250, "y": 250}}}]},
    ],
)
def test_a_reply_in_parts_or_in_a_tool_call_is_read_and_the_template_is_sent(server, message):
    server.reply = lambda _: message
    run = open_run(server.params(3, {"chat_template": {"thinking": False}}, task="click", agent="holo2"))
    assert set(run.select("irrelevant").query("target == 'Save'").outcome) == {"target"}
    assert not run.trials.filter(like="logit").shape[1]
    assert server.requests[0]["chat_template_kwargs"] == {"enable_thinking": False, "thinking": False}


@pytest.mark.parametrize("scenes", [3, 16])
@pytest.mark.parametrize("condition", ["force == 3", "condition == 'valid'", "condition == 'none'"])
def test_a_model_that_differs_in_one_condition_alone_is_refused(server, scenes, condition):
    run = open_run(server.params(scenes))
    differing = set(run.trials.query(condition).prompt)

    def is_differing(messages):
        texts = [
            own if isinstance(own, str) else f"<image>{own[1]['text']}" for own in (m["content"] for m in messages)
        ]
        return "\n".join(f"{m['role']}: {text}" for m, text in zip(messages, texts, strict=True)) in differing

    server.reply = lambda messages: "(500, 500)" if is_differing(messages) else planted_reply(messages)
    with pytest.raises(LockinError, match="is not the model that gave the stored replies"):
        _ = open_run(server.params(scenes)).trials


def test_stored_replies_to_notes_of_ones_own_are_asked_again_too(server):
    open_run(server.params(3)).ask("Mine.")
    server.reply = lambda messages: "(500, 500)" if "Mine." in json.dumps(messages) else planted_reply(messages)
    run = open_run(server.params(3))
    assert len(run.trials)
    with pytest.raises(LockinError, match="is not the model that gave the stored replies"):
        run.ask("Mine.")


def limit_of(request):
    return request.get("max_tokens", request.get("max_completion_tokens"))


def test_a_reasoning_model_that_refuses_a_small_limit_gets_a_larger_one(server):
    too_low = "Could not finish the message because max_tokens or model output limit was reached."
    server.fault = lambda _, request: (400, too_low, "") if limit_of(request) < 2000 else None
    run = open_run(server.params(3))
    assert (len(run.trials), len(run.faults)) == (len(run.design), 0)
    assert len(server.requests) < 1.5 * len(run.design)  # it soon gets the room at the first try


def test_one_thought_adds_no_room_to_later_requests_and_a_small_context_is_no_fault(server):
    too_high = "'max_tokens' or 'max_completion_tokens' is too large. This model's maximum context length is 2048."

    def fault(number, request):
        if number == 2:
            return 200, {"content": None, "reasoning_content": "Let me see"}, "length"
        return (400, too_high, "") if (limit_of(request) or 0) > 2000 else None

    server.fault = fault
    run = open_run(server.params(3))
    assert (len(run.trials), len(run.faults)) == (len(run.design), 0)
    limits = [limit_of(request) for request in server.requests]
    assert (limits.count(None), sum((limit or 0) > 2000 for limit in limits)) == (1, 1)
    assert not any("max_completion_tokens" in request for request in server.requests)


@pytest.mark.parametrize("field", ["reasoning_content", "reasoning"])
def test_an_answer_that_the_server_files_as_a_thought_is_named_and_stops_the_run(server, capsys, field):
    server.reply = lambda messages: {"content": None, field: planted_reply(messages)}
    assert cli.main(["run", server.params()]) == 1
    assert "reasoning parser takes the whole answer for a thought" in capsys.readouterr().err
    assert len(server.requests) < 3 * MOST_FAILURES
