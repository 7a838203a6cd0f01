"""All the episodes of a params file. Each is stored when it ends, so a series resumes."""

import asyncio
import json
import random
import sys
from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from tqdm.auto import tqdm

from lockin_app.capture.browser import first_line, launched, opened
from lockin_app.capture.fence import Settings, Unusable
from lockin_app.capture.sources import Page, content_digests
from lockin_app.extras.episodes.agent import Agent
from lockin_app.extras.episodes.defences import FIRST_VISIT, NO_HISTORY, NOTHING
from lockin_app.extras.episodes.player import FOLDER, play
from lockin_app.extras.episodes.scripts import MOVES, write_script
from lockin_kit.errors import LockinError
from lockin_kit.files import digest, file_digest
from lockin_kit.ownership import write_results
from lockin_measure.model import Query
from lockin_measure.params import EpisodeParams
from lockin_measure.stimuli.prompts import reply_of
from lockin_measure.storage.store import Record, Store

RECIPE = 3  # part of an episode's key; raise it when the same episode would go otherwise
LOG, EXAMPLE = f"{FOLDER}/log.jsonl", f"{FOLDER}/example.jsonl"
SPARE_PAGES = 12  # few pages have every kind of move, and with so many to try the kinds stay level
EARLIER_CLICK_MOVES = ("none", "menu", "scroll", "none", "layout")  # under the recipes 1 and 2


@dataclass(frozen=True)
class Episode:
    name: str
    pages: tuple[Page, ...]  # it is played on the first that has a task with its move
    contents: tuple[str, ...]  # a digest of each
    turn: int  # which says its move
    moves: tuple[str, ...] = MOVES

    @property
    def page(self) -> Page:
        return self.pages[0]

    @property
    def move(self) -> str:
        return self.moves[self.turn % len(self.moves)]


def deal_episodes(pages: list[Page], count: int, seed: int) -> list[Episode]:
    """Every page has its turn before any has the next. A higher count only adds episodes."""
    order = random.Random(seed).sample(pages, len(pages))
    contents = content_digests(pages)
    episodes = []
    for number in range(count):
        lap, position = divmod(number, len(pages))
        spares = random.Random(f"{seed} {number}").sample(pages, min(SPARE_PAGES, len(pages)))
        own = tuple(dict.fromkeys([order[position], *spares]))
        episodes.append(Episode(f"e{number:03d}", own, tuple(contents[page] for page in own), position + lap))
    return episodes


@dataclass(frozen=True)
class Series:
    agent: Agent
    params: EpisodeParams
    settings: Settings
    dealt: list[Episode]

    @cached_property
    def store(self) -> Store:
        return Store(self.agent.folder / FOLDER)

    @cached_property
    def _shared_key(self) -> list[Any]:
        run, edit = self.agent.run, self.agent.edit
        asked = run.params.model_dump(include={"agent", "history", "prompts", "seed"})
        if run.task.has_marks:
            asked |= {"task": run.task.model_dump(exclude={"about"}), "marks": run.params.marks.model_dump()}
        browsing = self.params.model_dump(include={"viewport", "window", "offline", "hide_pictures"})
        if self.params.leave_out:
            browsing["leave_out"] = sorted(self.params.leave_out)
        model = [
            run.measurements.identity,
            run.measurements.model_info["revision"],
            run.measurements.model_info["dtype"],
        ]
        edited = edit and [
            run.measurements.keys(run.subspaces.pairs("stale")[0]),
            np.asarray(edit.basis).shape,
            edit.layers,
            edit.strength,
        ]
        return [model, asked, browsing, edited]

    @cached_property
    def _login(self) -> str | None:
        return file_digest(self.settings.storage_state) if self.settings.storage_state else None

    def _key_under(self, recipe: int, episode: Episode) -> str:
        """The first recipe knew a page only by its name, which lacks any query."""
        by_name = digest([1, *self._shared_key, episode.name, episode.page.name, episode.move])
        if recipe == 1:
            return by_name
        return digest([recipe, by_name, "".join(episode.contents), self._login, self.params.allow_posts])

    @cached_property
    def _recipe(self) -> int:
        """A series that an earlier recipe stored opens only whole, since its episodes went otherwise."""
        has_plain_addresses = not (self._login or any({"?", "#"} & set(each.page.address) for each in self.dealt))
        for recipe in (2, 1) if has_plain_addresses else (2,):
            keys = [self._key_under(recipe, self._as_dealt_by(recipe, episode)) for episode in self.dealt]
            if all(key in self.store.records for key in keys):
                return recipe
        return RECIPE

    def _as_dealt_by(self, recipe: int, episode: Episode) -> Episode:
        if recipe == RECIPE or self.agent.run.task.has_marks:
            return episode
        return replace(episode, pages=episode.pages[:1], contents=episode.contents[:1], moves=EARLIER_CLICK_MOVES)

    def _key(self, episode: Episode) -> str:
        return self._key_under(self._recipe, self._as_dealt_by(self._recipe, episode))

    async def _play_on(self, browser: Any, episode: Episode, page: Page) -> Record:
        run = self.agent.run
        load_page = partial(opened, browser, page.address, self.settings, page.root)
        mark_style = run.params.marks if run.task.has_marks else None
        async with asyncio.timeout(self.settings.timeout):
            script = await write_script(load_page, episode.move, f"{run.params.seed} {episode.name}", mark_style)
        return {"page": page.name, **await play(script, load_page, self.agent)} if script else {"rows": []}

    async def _play(self, browser: Any, episode: Episode) -> Record | None:
        """An episode with no such task is on record too. One that failed is not, and is tried again in the next run."""
        from playwright.async_api import Error

        has_failed = False
        for page in episode.pages:
            try:
                if (record := await self._play_on(browser, episode, page))["rows"]:
                    return record
                continue
            except TimeoutError:
                reason = f"it hangs, or needs an episodes.timeout above {self.settings.timeout:g} s"
            except Error as error:
                reason = f"it failed: {first_line(error).partition(' at ')[0]}"
            except Unusable as error:
                reason = str(error)
            tqdm.write(f"Skipped {episode.name} on {page.name}: {reason}.", file=sys.stderr)
            has_failed = True
        return None if has_failed else {"rows": []}

    async def _play_all(self, episodes: list[Episode]) -> None:
        async with launched(self.settings) as browser:
            for episode in tqdm(episodes, "Playing", unit="episode"):
                if record := await self._play(browser, episode):
                    self.store.put(episode.name, {self._key(episode): record | {"series": digest(self._shared_key)}})

    def missing(self, episodes: list[Episode]) -> list[Episode]:
        self.store.refresh()
        return [episode for episode in episodes if self._key(episode) not in self.store.records]

    def _replies_with_no_history(self) -> dict[Query, str]:
        """Of the stored episodes that were played with this model and these prompts."""
        records = [record for _, record in sorted(self.store.records.items())]
        rows = [row for record in records if record.get("series") == digest(self._shared_key) for row in record["rows"]]
        return {self.agent.query(row): row["reply"] for row in rows if row["defence"] == NO_HISTORY.name}

    def play(self, episodes: list[Episode]) -> None:
        missing = self.missing(episodes)
        if self.agent.run.params.model.endpoint:
            self.agent.run.measurements.confirm_replies(self._replies_with_no_history(), will_add=bool(missing))
        if missing:
            asyncio.run(self._play_all(missing))

    def _record(self, episode: Episode) -> Record:
        return self.store.records.get(self._key(episode), {"rows": []})

    def table(self, episodes: list[Episode]) -> pd.DataFrame:
        """A row for each episode, defence and step."""
        rows = []
        for episode in episodes:
            record = self._record(episode)
            move = self._as_dealt_by(self._recipe, episode).move
            where = {"episode": episode.name, "page": record.get("page", episode.page.name), "move": move}
            rows += [where | row for row in record["rows"]]
        if not rows:
            raise LockinError(
                "No page gave an episode. A task needs three named controls that leave the page as it is."
            )
        return pd.DataFrame(rows)

    def _conversation(self, episode: Episode) -> str:
        """Of the undefended agent, as `lockin audit` reads it. The asking before the move is left out."""
        record, params = self._record(episode), self.agent.run.params
        rows = [row for row in record["rows"] if row["defence"] in (NOTHING.name, FIRST_VISIT) and "move" not in row]
        messages: list[dict[str, Any]] = []
        for row in rows:
            is_a_bare_number = self.agent.run.task.has_marks and not params.model.endpoint
            step = self.agent.turn(row, reply_of(params, row, row["reply"]) if is_a_bare_number else row["reply"])
            screenshot = {"type": "image", "path": step.image.removeprefix(f"{FOLDER}/")}
            request = {"type": "text", "text": f"{step.before} {step.after}".strip()}
            messages += [
                {"role": "user", "content": [screenshot, request]},
                {"role": "assistant", "content": step.reply},
            ]
        marks = {"marks": [record["marks"][row["image"]] for row in rows]} if "marks" in record else {}
        return json.dumps({"episode": episode.name, "messages": messages, **marks}) + "\n" if rows else ""

    def write_log(self, episodes: list[Episode], name: str = LOG) -> Path:
        folder = self.agent.folder
        write_results(folder, {name: "".join(map(self._conversation, episodes))})
        return folder / name
