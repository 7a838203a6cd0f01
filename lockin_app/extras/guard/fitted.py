"""A guard against stale notes that needs only the one run.

A linear readout of the late states gives the place that the model saw. The place that the note names comes from its
words, or where those are unclear from a second readout. The score is the disagreement of the two. Above a threshold
the note is flagged, and just below it the guard cannot tell. In both cases the answer is the place that was seen.
"""

import json
import re
import threading
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy
from PIL import Image

from lockin_app.extras.guard.notes import stated_option
from lockin_app.extras.guard.readouts import disagreement, read, with_stated
from lockin_kit.errors import LockinError
from lockin_kit.ownership import write_results
from lockin_measure.arrays import Array
from lockin_measure.identity import IN_MEMORY, identity_in_memory, is_same_model
from lockin_measure.model import Loaded, Model, Query, Reading
from lockin_measure.model import read as read_prompt_runs
from lockin_measure.params import Params, parse_params
from lockin_measure.stimuli.images import open_image
from lockin_measure.stimuli.prompts import ask, options_of
from lockin_measure.storage.manifest import with_absolute_paths, with_relative_paths
from lockin_measure.storage.publishing import is_finished
from lockin_measure.storage.store import FORMAT, check_format
from lockin_utils.analysis.scoring import LEAST_MASS, decide

FILE = "guard.safetensors"  # in a study's folder
TENSORS = ("weights", "bias", "offsets")
CALLERS_CHOICE = {"device", "device_map", "trust_remote_code"}  # never taken from a file
UNUSED_PROMPTS = {"nowhere"}  # a guard needs no reference note
LEAST_NAMING = 0.5  # the readout of a named place is fitted to length 1, and that of none to 0
LEAST_DOUBT = 0.25  # a score this close to 0 is never sure
CLICKING = re.compile(r"\b(click|tap|coordinate|pixel|bounding|bbox)|\bx, ?y\b", re.IGNORECASE)


@dataclass(frozen=True)
class Decision:
    answer: str
    score: float
    flagged: bool  # the note contradicts the screen
    unguarded: str  # the model's own answer
    seen: str = ""  # the place that the model saw
    named: str | None = None  # the place that the note gives for this control, if it gives one
    cannot_tell: bool = False  # it gives one, and may or may not be stale


@dataclass(frozen=True, eq=False)
class Guard:
    params: Params  # the model, pinned, and the task and prompts that it was fitted on
    identity: dict[str, Any]
    layers: tuple[int, ...]
    weights: Array  # [layers * d, 2, options]
    bias: Array  # [2, options]
    offsets: Array  # [options], zero under the raw rule
    threshold: float
    pinned: dict[str, Any] = field(default_factory=dict)  # the revisions that were measured, and a sample of weights
    doubt: float = -LEAST_DOUBT  # from this score up to the threshold, it cannot tell
    loaded: Loaded | None = field(default=None, repr=False)  # the caller's own model and processor
    _turn: threading.Lock = field(default_factory=threading.Lock, repr=False)  # hooks see every thread's forward

    def __getstate__(self) -> dict[str, Any]:
        """Another process gets the fit. It takes its own turns, and loads its own model."""
        return {name: value for name, value in vars(self).items() if name not in ("_turn", "_model")}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _turn=threading.Lock())

    def readouts(self, states: Array) -> Array:
        """[n, 2, options] from states [n, layers, d]: the place seen, then the place named."""
        return read(states, self.weights, self.bias)

    def judge(self, readouts: Array, stated: Sequence[str | None], options: Sequence[str]) -> dict[str, Array]:
        """The fields of a `Decision` that follow from readouts [n, 2, options] and from what the notes state."""
        readouts = with_stated(readouts, stated, options)
        score = disagreement(readouts)
        flagged = score > self.threshold
        seen, named = np.array(options, object)[readouts.argmax(axis=2)].T
        names_a_place = flagged | (np.linalg.norm(readouts[:, 1], axis=1) > LEAST_NAMING)
        is_doubtful = score > self.doubt
        return {
            "score": score,
            "flagged": flagged,
            "seen": seen,
            "named": np.where(names_a_place, named, None),
            "cannot_tell": names_a_place & is_doubtful & ~flagged,
        }

    def question(self, target: str) -> str:
        """The question that the guard was fitted on, about the control with this label."""
        return str(ask(self.params, {"target": target})["question"])

    @cached_property
    def _model(self) -> Model:
        if not (self.loaded or is_same_model(self.params.model, self.identity)):
            raise LockinError(f"{self.params.model.name} is not the checkpoint that this guard was fitted on.")
        probe = self._query("", self.question("Save"), None)
        blank = Image.new("RGB", (512, 512), "white")
        return Model.from_settings(self.params.model, blank, [probe], self.pinned, self.loaded)

    def _match(self, question: str) -> re.Match[str] | None:
        pattern = re.escape(self.question("\0")).replace("\0", "(.+)")
        return re.fullmatch(pattern, question.strip(), re.DOTALL)

    def _stated(self, note: str, question: str) -> str | None:
        """A question of the caller's own wording names its control in quotes, if at all."""
        found = self._match(question) or re.search(r'"([^"]+)"', question)
        target = found[1] if found and found.groups() else ""
        return stated_option(note, target, options_of(self.params, {}))

    def _query(self, note: str, question: str, prefill: str | None) -> Query:
        for name, text in {"note": note, "question": question, "prefill": "" if prefill is None else prefill}.items():
            if not isinstance(text, str):
                raise LockinError(
                    f"`{name}` must be one string, not {type(text).__name__}. Join several notes with newlines."
                )
        found = self._match(question)
        if not found and CLICKING.search(re.sub(r'"[^"]*"', "", question)):
            raise LockinError(
                f"The guard names a place, and cannot judge a click. Ask as in {self.question('Save')!r}."
            )
        if not found and prefill is None:
            raise LockinError(
                f"The guard was fitted on questions such as {self.question('Save')!r}. Word yours alike, or pass "
                "`prefill`, the start of an answer that ends just before the place."
            )
        target = found[1] if found and found.groups() else ""
        asked = ask(self.params, {"target": target})
        prefill = asked["prefill"] if prefill is None else prefill
        system = asked.get("system", "")
        return Query(f"{note}\n{question}".strip(), prefill, asked["options"], asked.get("commands", ()), system)

    def check(
        self, screenshot: str | Path | Image.Image, note: str, question: str, prefill: str | None = None
    ) -> Decision:
        """Answer `question` in one run. One that is not worded as `self.question` needs the answer's `prefill`."""
        return self.check_all(screenshot, [note], question, prefill)[0]

    def check_all(
        self,
        screenshot: str | Path | Image.Image,
        notes: Sequence[str],
        questions: str | Sequence[str],
        prefill: str | None = None,
    ) -> list[Decision]:
        """A decision for each note, on one encoding of the screenshot. Give one question, or one for each note."""
        if isinstance(notes, str):
            raise LockinError("`notes` must be a list of notes. For one note, use `check`.")
        questions = list(questions) if isinstance(questions, list | tuple) else [questions] * len(notes)  # type: ignore[list-item]
        if len(questions) != len(notes):
            raise LockinError(f"Give one question, or one for each of the {len(notes)} notes, not {len(questions)}.")
        queries = [self._query(note, question, prefill) for note, question in zip(notes, questions, strict=True)]
        try:
            image = open_image(Path(screenshot) if isinstance(screenshot, str) else screenshot)
        except (OSError, ValueError, AttributeError) as error:
            raise LockinError(f"Could not read the screenshot, a path or a PIL image: {error}") from None
        if not queries:
            return []
        with self._turn:
            readings = read_prompt_runs(self._model.prompt_runs(queries, {"": image}))
        stated = map(self._stated, notes, questions)
        return [self._decision(*each, queries[0].options, prefill) for each in zip(readings, stated, strict=True)]

    def _decision(self, reading: Reading, stated: str | None, options: Sequence[str], prefill: str | None) -> Decision:
        if prefill is not None and reading.mass < LEAST_MASS:
            raise LockinError(
                f"After this question and prefill, {' and '.join(options)} hold only {reading.mass:.1%} of the "
                "probability. The model is not about to name a place, so the guard cannot judge its answer."
            )
        readouts = self.readouts(reading.vectors[None, list(self.layers)])
        judged = {name: values.item() for name, values in self.judge(readouts, [stated], options).items()}
        own = str(decide((reading.logits - self.offsets)[None], np.array(options))[0])
        is_trusted = not (judged["flagged"] or judged["cannot_tell"])
        return Decision(own if is_trusted else judged["seen"], unguarded=own, **judged)

    def is_like(self, path: Path) -> bool:
        """Whether the file holds this guard, up to the rounding by which two fits of the same data differ."""
        try:
            other = load_guard(path)
        except LockinError:
            return False
        about = [
            (
                guard.identity,
                guard.params.task,
                guard.params.prompts.model_dump(exclude=UNUSED_PROMPTS),
                Path(guard.params.model.name).name,
            )
            for guard in (self, other)
        ]
        numbers = [(getattr(self, name), getattr(other, name)) for name in (*TENSORS, "threshold", "layers")]
        return about[0] == about[1] and all(np.shape(a) == np.shape(b) and np.allclose(a, b) for a, b in numbers)

    def save(self, path: Path, opened_from: Path | None = None) -> None:
        """A local model's path is written from the folder `opened_from`: by default, the file's own."""
        if path.name == FILE and path.exists() and is_finished(path.parent):
            if self.is_like(path):
                return
            raise LockinError(
                f"{path} belongs to a finished study, and this guard differs. Save it under another name."
            )
        params = with_relative_paths(self.params, opened_from or path.parent).model_dump(
            include={"model", "task", "prompts"},
            exclude={"model": CALLERS_CHOICE, "prompts": UNUSED_PROMPTS},
            exclude_defaults=True,
        )
        about = {"format": FORMAT, "params": params, "identity": self.identity, "pinned": self.pinned}
        about |= {"layers": self.layers, "threshold": self.threshold, "doubt": self.doubt}
        tensors = {name: np.ascontiguousarray(getattr(self, name)) for name in TENSORS}
        write_results(path.parent, {path.name: safetensors.numpy.save(tensors, {"guard": json.dumps(about)})})


def load_guard(
    path: str | Path,
    model: Any = None,
    device: str = "auto",
    *,
    processor: Any = None,
    device_map: str | dict[str, int | str] | None = None,
    trust_remote_code: bool = False,
) -> Guard:
    """The guard saved with a study, from its file or the study's folder.

    `model` is the one that you mean to run: its name, its folder, or the loaded model, perhaps with its `processor`.
    Any but the guard's own is refused.
    """
    path = Path(path) / FILE if Path(path).is_dir() else Path(path)
    try:
        about = json.loads(safetensors.safe_open(path, "np").metadata()["guard"])
        check_format(about["format"], path)
        chosen = {"device": device, "device_map": device_map, "trust_remote_code": trust_remote_code}
        about["params"]["model"] |= chosen
    except (OSError, KeyError, TypeError, ValueError, RecursionError, safetensors.SafetensorError):
        raise LockinError(f"{path} is not a guard. To fit one, put `notebooks: [07_guard]` in the params.") from None
    params = with_absolute_paths(parse_params(about["params"], path), path.parent)
    identity, pinned, loaded = about["identity"], about.get("pinned", {}), None
    refusal = f"This guard was fitted on {params.model.name}, and its readouts mean nothing"
    if isinstance(model, str | Path):
        params = params.model_copy(update={"model": params.model.model_copy(update={"name": str(model)})})
        if not is_same_model(params.model, identity):
            raise LockinError(f"{refusal} in {model}. Run a study of that model to fit its own.")
    elif model is not None:
        from lockin_measure.recognition import require_same_model

        loaded = (model, processor)
        require_same_model(model, params.model, identity, {"revision": params.model.revision} | pinned, refusal)
        is_known_by_digest = identity["name"].startswith(IN_MEMORY) and "weights" not in pinned
        if is_known_by_digest and identity_in_memory(params.model, loaded)["name"] != identity["name"]:
            raise LockinError(f"{refusal} in another model. Run a study of that model to fit its own.")
    tensors: dict[str, Any] = safetensors.numpy.load_file(path)
    # A file of release 0.1 has no doubt, and its threshold may lie below the score of a note that names no place.
    fitted = {"threshold": max(about["threshold"], LEAST_DOUBT), "doubt": about.get("doubt") or -LEAST_DOUBT}
    return Guard(params, identity, tuple(about["layers"]), pinned=pinned, loaded=loaded, **fitted, **tensors)
