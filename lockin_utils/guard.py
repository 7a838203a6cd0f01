"""A guard against stale notes that needs only the one run.

Two linear readouts of the late states give the place that the model saw and the place that the note names. The score
is their disagreement. Above a threshold, the answer becomes the place that was seen.
"""

import json
import os
import re
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import safetensors.numpy
from PIL import Image

from lockin_utils.analysis.scoring import decide
from lockin_utils.arrays import Array
from lockin_utils.errors import LockinError
from lockin_utils.params import Params, parse_params
from lockin_utils.stimuli.design import ask
from lockin_utils.stimuli.images import open_image
from lockin_utils.storage.files import write_atomic
from lockin_utils.storage.store import FORMAT, check_format
from lockin_utils.study.measuring import model_identity, query_of

if TYPE_CHECKING:
    from lockin_utils.model.engine import Engine


def disagreement(readouts: Array) -> Array:
    """From readouts [n, 2, options]: near -1 if the note agrees with the screen, 0 if it is silent, else above."""
    return -(readouts[:, 0] * readouts[:, 1]).sum(axis=1)


@dataclass(frozen=True)
class Decision:
    answer: str
    score: float
    flagged: bool  # the note contradicts the screen
    unguarded: str  # the model's own answer


@dataclass(frozen=True, eq=False)
class Guard:
    params: Params  # the model, pinned, and the task and prompts that it was fitted on
    identity: dict[str, Any]
    layers: tuple[int, ...]
    weights: Array  # [layers * d, 2, options]
    bias: Array  # [2, options]
    offsets: Array  # [options], zero under the raw rule
    threshold: float

    def readouts(self, states: Array) -> Array:
        """[n, 2, options] from states [n, layers, d]: the place seen, then the place named."""
        return np.tensordot(states.reshape(len(states), len(self.weights)), self.weights, 1) + self.bias

    def question(self, target: str) -> str:
        """The question that the guard was fitted on, about the control with this label."""
        return str(ask(self.params, self.params.task, target)["question"])

    @cached_property
    def _engine(self) -> "Engine":
        from lockin_utils.model.loading import load_engine

        if model_identity(self.params.model)["name"] != self.identity["name"]:
            raise LockinError(f"{self.params.model.name} is not the checkpoint that this guard was fitted on.")
        probe = query_of(ask(self.params, self.params.task, "Save") | {"note": ""})
        return load_engine(self.params.model, Image.new("RGB", (512, 512), "white"), [probe])[0]

    def check(
        self, screenshot: str | Path | Image.Image, note: str, question: str, prefill: str | None = None
    ) -> Decision:
        """Answer `question` in one run. One that is not worded as `self.question` needs the answer's `prefill`."""
        pattern = re.escape(self.question("\0")).replace("\0", "(.+)")
        found = re.fullmatch(pattern, question.strip(), re.DOTALL)
        if not found and prefill is None:
            raise LockinError(
                f"The guard was fitted on questions such as {self.question('Save')!r}. Word yours alike, or pass "
                "`prefill`, the start of an answer that ends just before the place."
            )
        asked = ask(self.params, self.params.task, found[1] if found and found.groups() else "")
        query = query_of(
            asked | {"note": note, "question": question} | ({} if prefill is None else {"prefill": prefill})
        )
        try:
            image = open_image(Path(screenshot) if isinstance(screenshot, str) else screenshot)
        except (OSError, ValueError) as error:
            raise LockinError(f"Could not read the screenshot: {error}") from None
        reading = self._engine.read(self._engine.see(image), [query])[0].reading
        readouts, options = self.readouts(reading.vectors[None, list(self.layers)]), np.array(query.options)
        score, own = float(disagreement(readouts)[0]), str(decide((reading.logits - self.offsets)[None], options)[0])
        flagged = score > self.threshold
        return Decision(str(options[readouts[0, 0].argmax()]) if flagged else own, score, flagged, own)

    def save(self, path: Path) -> None:
        params = self.params.model_dump(include={"model", "task", "prompts"}, exclude_defaults=True)
        if Path(self.params.model.name).is_dir():
            params["model"]["name"] = os.path.relpath(self.params.model.name, path.parent.resolve())
        about = {"format": FORMAT, "params": params, "identity": self.identity}
        about |= {"layers": self.layers, "threshold": self.threshold}
        tensors = {name: np.ascontiguousarray(getattr(self, name)) for name in ("weights", "bias", "offsets")}
        write_atomic(path, safetensors.numpy.save(tensors, {"guard": json.dumps(about)}))


def load_guard(path: str | Path, model: str | Path | None = None, device: str = "auto") -> Guard:
    """The guard saved with a study, from its file or the study's folder.

    `model` is the name or folder of the model that you mean to run. Any but the guard's own is refused.
    """
    path = Path(path) / "guard.safetensors" if Path(path).is_dir() else Path(path)
    try:
        about = json.loads(safetensors.safe_open(path, "np").metadata()["guard"])
    except (OSError, KeyError, TypeError, safetensors.SafetensorError):
        raise LockinError(f"{path} is not a guard. `lockin run` saves one if analysis.subsample is above 0.") from None
    check_format(about["format"], path)
    own = about["params"]["model"]["name"]
    name = str(model or (path.parent / own if (path.parent / own).is_dir() else own))
    about["params"]["model"] |= {"name": name, "device": device}
    params = parse_params(about["params"], path)
    if model and model_identity(params.model)["name"] != about["identity"]["name"]:
        raise LockinError(
            f"This guard was fitted on {own}, and its readouts mean nothing in {model}. "
            "Run a study of that model to fit its own."
        )
    tensors = safetensors.numpy.load_file(path)
    return Guard(params, about["identity"], tuple(about["layers"]), threshold=about["threshold"], **tensors)
