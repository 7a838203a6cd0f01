"""All the episodes of a params file. Each is stored when it ends, so a series resumes."""

import asyncio
import json
import random
import sys
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from tqdm.auto import tqdm

from lockin_kit.errors import LockinError
from lockin_kit.files import digest, file_digest
from lockin_kit.ownership import write_results
from lockin_utils.capture.browser import first_line, launched, opened
from lockin_utils.capture.fence import Settings, Unusable
from lockin_utils.capture.sources import Page, content_digests
from lockin_utils.episodes.defences import NO_HISTORY, NOTHING, Agent
from lockin_utils.episodes.rollout import play
from lockin_utils.episodes.scripts import MOVES, write_script
from lockin_utils.model.prompts import Query
from lockin_utils.params import EpisodeParams
from lockin_utils.storage.store import Record, Store

RECIPE = 1  # part of an episode's key; raise it when the same episode would go otherwise
LOG = "episodes/log.jsonl"


@dataclass(frozen=True)
class Episode:
    name: str
    page: Page
    content: str  # a digest of the page
    move: str


def deal_episodes(pages: list[Page], count: int, seed: int) -> list[Episode]:
    """Every page has its turn before any has the next. A higher count only adds episodes."""
    order = random.Random(seed).sample(pages, len(pages))
    contents = content_digests(pages)
    episodes = []
    for number in range(count):
        lap, position = divmod(number, len(pages))
        page = order[position]
        episodes.append(Episode(f"e{number:03d}", page, contents[page], MOVES[(position + lap) % len(MOVES)]))
    return episodes


@dataclass(frozen=True)
class Series:
    agent: Agent
    params: EpisodeParams
    settings: Settings

    @cached_property
    def store(self) -> Store:
        return Store(self.agent.run.meter.folder / "episodes")

    @cached_property
    def _shared_key(self) -> list[Any]:
        run, edit = self.agent.run, self.agent.edit
        asked = run.params.model_dump(include={"agent", "history", "prompts", "seed"})
        browsing = self.params.model_dump(include={"viewport", "window", "offline", "hide_pictures"})
        model = [run.meter.identity, run.meter.card["revision"], run.meter.card["dtype"]]
        edited = edit and [
            run.meter.keys(run.subspaces.pairs("stale")[0]),
            np.asarray(edit.basis).shape,
            edit.layers,
            edit.strength,
        ]
        return [RECIPE, model, asked, browsing, edited]

    @cached_property
    def _login(self) -> str | None:
        return file_digest(self.settings.storage_state) if self.settings.storage_state else None

    def _key(self, episode: Episode) -> str:
        """Release 0.2 keyed a page by its name, which lacks the query. Such a key stands only for a plain address."""
        by_name = digest([*self._shared_key, episode.name, episode.page.name, episode.move])
        is_plain = not (self._login or {"?", "#"} & set(episode.page.address))
        if is_plain and by_name in self.store.records:
            return by_name
        return digest([by_name, episode.content, self._login, self.params.allow_posts])

    async def _play(self, browser: Any, episode: Episode) -> Record | None:
        """A page with no such task is on record too. One that failed is not, and is tried again in the next run."""
        from playwright.async_api import Error

        opening = partial(opened, browser, episode.page.address, self.settings, episode.page.root)
        try:
            async with asyncio.timeout(self.settings.timeout):
                script = await write_script(opening, episode.move, f"{self.agent.run.params.seed} {episode.name}")
            if script is None:
                return {"rows": []}
            return {"rows": await play(script, opening, self.agent)}
        except TimeoutError:
            reason = f"it hangs, or needs an episodes.timeout above {self.settings.timeout:g} s"
        except Error as error:
            reason = f"it failed: {first_line(error).partition(' at ')[0]}"
        except Unusable as error:
            reason = str(error)
        tqdm.write(f"Skipped {episode.name} on {episode.page.name}: {reason}.", file=sys.stderr)
        return None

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
        return {self.agent.query(row): row["reply"] for row in rows if row["defence"] == NO_HISTORY}

    def play(self, episodes: list[Episode]) -> None:
        missing = self.missing(episodes)
        if self.agent.run.params.model.endpoint:
            self.agent.run.meter.confirm_replies(self._replies_with_no_history(), will_add=bool(missing))
        if missing:
            asyncio.run(self._play_all(missing))

    def table(self, episodes: list[Episode]) -> pd.DataFrame:
        """A row for each episode, defence and step."""
        rows = [
            {"episode": episode.name, "page": episode.page.name, "move": episode.move, **row}
            for episode in episodes
            for row in self.store.records.get(self._key(episode), {}).get("rows", [])
        ]
        if not rows:
            raise LockinError(
                "No page gave an episode. A task needs three named controls that leave the page as it is."
            )
        return pd.DataFrame(rows)

    def write_log(self, table: pd.DataFrame) -> Path:
        """The undefended agent's conversations, as `lockin audit` reads them."""
        lines = []
        for name, rows in table[table.defence == NOTHING].groupby("episode"):
            messages: list[dict[str, Any]] = []
            for row in rows.to_dict("records"):
                step = self.agent.step(row, row["reply"])
                screenshot = {"type": "image", "path": step.image.removeprefix("episodes/")}
                request = {"type": "text", "text": f"{step.before} {step.after}".strip()}
                messages += [
                    {"role": "user", "content": [screenshot, request]},
                    {"role": "assistant", "content": step.reply},
                ]
            lines.append(json.dumps({"episode": name, "messages": messages}) + "\n")
        folder = self.agent.run.meter.folder
        write_results(folder, {LOG: "".join(lines)})
        return folder / LOG
