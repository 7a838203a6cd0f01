"""Episodes in real Chromium. The planted agent knows a control by its colour, but trusts its history more."""

import base64
import json
import re
from pathlib import Path

import numpy as np
import pytest
import yaml

from lockin_app.commands import cli
from lockin_measure.stimuli.images import open_image
from lockin_measure.storage.tables import Tables

from ..endpoint import serving
from ..support import write_dataset, write_params

pytestmark = pytest.mark.browser
NAMES = ["Archive", "Billing", "Customers", "Delivery", "Export", "Feedback", "Groups", "Help", "Invoices", "Jobs"]
COLOURS = {name: (250 - 10 * number, 230, 150 + 10 * number) for number, name in enumerate([*NAMES, "More"])}


def control(tag, name):
    return f'<{tag} style="background: rgb{COLOURS[name]}" href="/elsewhere.html">{name}</{tag}>'


PAGE = f"""<!doctype html><link rel="stylesheet" href="/style.css">
<details>{control("summary", "More")}<p>One</p><p>Two</p><p>Three</p></details>
<nav>{"".join(control("a", name) for name in NAMES)}</nav><div style="height: 900px"></div>"""
STYLE = "a, summary { display: block; width: 110px; padding: 5px; margin: 6px; color: black; font: 15px sans-serif }"


def planted_reply(messages):
    image, question = messages[-1]["content"]
    target = re.search("Description: (.*)", question["text"])[1]
    for asked, reply in zip(messages[-3::-2], messages[-2::-2], strict=True):
        if target in asked["content"] and "(" in reply["content"]:
            return reply["content"]
    pixels = np.array(open_image(base64.b64decode(image["image_url"]["url"].partition(",")[2])))
    ys, xs = np.nonzero((pixels == COLOURS[target]).all(axis=2))
    return f"({xs.mean():.0f}, {ys.mean():.0f})" if len(xs) else "It is not there."


def write_site_and_params(home, server, count, **more):
    (home / "site").mkdir(exist_ok=True)
    (home / "site/index.html").write_text(PAGE)
    (home / "site/style.css").write_text(STYLE)
    settings = {"task": "click", "agent": {"base": "uground", "frame": "pixels"}}
    settings |= {"model": {"name": "planted", "endpoint": server.address}, "dataset": write_dataset(home, 12)}
    episodes = {"pages": "../site", "count": count, "viewport": [400, 520]}
    return str(write_params(home, **settings, episodes=episodes, **more))


@pytest.fixture(scope="module")
def played(tmp_path_factory):
    home = tmp_path_factory.mktemp("episodes")
    with serving(planted_reply) as server:

        def play(count, *flags):
            return cli.main(["episodes", write_site_and_params(home, server, count), *flags])

        assert play(5) == 0
        yield home / "outputs/study", server, play


def test_a_stale_history_misses_and_the_recheck_mends_it(played):
    tables = Tables(played[0] / "tables")
    steps = tables["episodes"]
    assert set(steps.move) == {"none", "menu", "scroll", "layout"}
    assert steps[(steps.defence == "first visit") | (steps.move == "none")].hit.all()
    after = tables["defences"].query("setting == 'after a move'").set_index("defence").revisit
    trusting = {"nothing": 0, "warning": 0, "recheck, appended": 0}
    assert after.to_dict() == trusting | {"no history": 1, "no coordinates": 1, "recheck": 1, "recheck, dropping": 1}
    corrected = steps.query("defence == 'recheck'")
    assert all(f"{row.target}\nAnswer: (" in row.history for row in corrected.itertuples())
    assert (played[0] / "figures/episode.png").exists()
    assert "episodes" not in json.loads((played[0] / "manifest.json").read_text())["params"]


def test_the_audit_of_its_log_lists_the_steps_that_the_dom_says_were_stale(played, capsys):
    folder = played[0]
    assert (
        cli.main(["audit", str(folder / "episodes/log.jsonl"), "--agent", str(folder / "../../params/study.yaml")]) == 0
    )
    listed = re.findall(r"Conversation (\d), step (\d)", capsys.readouterr().out)
    missed = Tables(folder / "tables")["episodes"].query("defence == 'nothing' and not hit")
    before_the_move = 2  # steps, which the log leaves out
    assert listed == [(str(int(row.episode[1:]) + 1), str(row.step - before_the_move)) for row in missed.itertuples()]


def test_a_series_resumes_and_a_lost_episode_is_played_alike(played):
    folder, server, play = played

    def with_a_history():
        """Every run asks some of the others again, to see that the server has the same model."""
        return sum(len(request["messages"]) > 1 for request in server.requests)

    before, asked = Tables(folder / "tables")["episodes"].drop(columns="milliseconds"), with_a_history()
    next(folder.glob("episodes/e002.*")).unlink()
    assert play(5, "--shard", "2/2") == 0
    assert with_a_history() == asked  # the third episode is the first shard's
    assert play(5, "--shard", "1/2") == 0
    again = with_a_history() - asked
    assert 0 < again < asked / 3
    assert play(5) == 0
    assert with_a_history() == asked + again
    assert Tables(folder / "tables")["episodes"].drop(columns="milliseconds").equals(before)


def test_a_studys_folder_names_no_page_to_click_on(played, capsys):
    assert cli.main(["episodes", str(played[0])]) == 1
    assert "really clicks" in capsys.readouterr().err


def test_another_page_of_the_same_name_is_played_anew(tmp_path, in_process):
    with serving(planted_reply) as server:
        params = write_site_and_params(tmp_path, server, 1)
        content, page = yaml.safe_load(Path(params).read_text()), tmp_path / "site/index.html"
        for query, more in (("orders", ""), ("orders", ""), ("settings", ""), ("settings", "<p>New</p>")):
            page.write_text(f"{PAGE}<style>{STYLE}</style>{more}")
            content["episodes"]["pages"] = f"{page.as_uri()}?page={query}"
            Path(params).write_text(yaml.safe_dump(content))
            assert cli.main(["episodes", params]) == 0
    assert len(list(tmp_path.glob("outputs/study/episodes/e000.*"))) == 3


@pytest.mark.parametrize(("misses", "tries", "hits"), [(2, 3, True), (9, 5, False)])
def test_an_agent_that_clicks_is_told_of_its_misses_and_tries_again(tmp_path, in_process, misses, tries, hits):
    def slow_to_find(messages):
        told = json.dumps(messages[-1]["content"][1:]).count("(390, ")
        is_a_second_visit = any(
            re.search("Description: (.*)", messages[-1]["content"][-1]["text"])[1] in str(own["content"])
            for own in messages[:-1]
        )
        return planted_reply(messages) if told >= misses or is_a_second_visit else f"(390, {10 + told})"

    with serving(slow_to_find) as server:
        assert cli.main(["episodes", write_site_and_params(tmp_path, server, 1)]) == 0
    steps = Tables(tmp_path / "outputs/study/tables")["episodes"]
    first = steps[steps.defence == "first visit"]
    assert (list(first.runs), list(first.hit)) == ([tries] * 3, [hits] * 3)
    assert list(steps.query("defence == 'nothing' and move == 'none'").reply) == list(first.reply[:2])
