"""Why a model did not load, in words."""

import importlib.util
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.metadata import version

from lockin_kit.errors import LockinError


class OutOfMemory(LockinError):
    def __init__(self, remedy: str = "") -> None:
        usual = (
            "Lower the image resolution in the processor's settings, set `dtype` to bfloat16, or spread the model with "
            "the `device_map` auto."
        )
        super().__init__(f"The model ran out of memory. {remedy or usual}")


def is_out_of_memory(error: BaseException) -> bool:
    words = ("out of memory", "can't allocate memory")  # torch raises a RuntimeError
    return isinstance(error, MemoryError) or any(word in str(error) for word in words)


def _causes(error: BaseException | None) -> Iterator[BaseException]:
    while error is not None:
        yield error
        error = error.__cause__ or error.__context__


def _arose_importing_torchvision(error: BaseException) -> bool:
    frames = [frame for frame, _ in traceback.walk_tb(error.__traceback__)]
    return any(frame.f_globals.get("__name__") == "torchvision" for frame in frames)


def _matching_torchvision() -> str:
    """The command that installs torchvision and leaves torch as it is."""
    release, _, build = version("torch").partition("+")
    index = f" --index-url https://download.pytorch.org/whl/{build}" if build else ""
    return f"`pip install torchvision torch=={release}{index}`, or use the conda environment of environment.yml"


def _diagnose(name: str, error: Exception) -> str:
    from huggingface_hub import errors as hub

    causes = list(_causes(error))
    text = str(error).strip()
    if is_out_of_memory(error):
        return str(OutOfMemory())
    if any(isinstance(cause, hub.GatedRepoError) for cause in causes):
        return f"{name} is gated. Accept its licence at https://huggingface.co/{name}, then run `hf auth login`."
    if any(isinstance(cause, hub.RevisionNotFoundError) for cause in causes):
        return f"`revision`: {name} has no such revision. Give a commit, branch or tag of it."
    if "trust_remote_code" in text:
        return (
            f"{name} runs code from its own repository. If you trust it, set `trust_remote_code` to true. "
            "Only you can: it is never taken from a stored file."
        )
    if any(map(_arose_importing_torchvision, causes)):
        return (
            f"The installed torchvision does not match torch {version('torch')}, so transformers cannot start. "
            f"Run `pip uninstall torchvision`; if the model needs it, then {_matching_torchvision()}."
        )
    if "torchvision" in text.lower() and not importlib.util.find_spec("torchvision"):
        return f"The processor of {name} needs torchvision. Run {_matching_torchvision()}."
    if imports := [cause for cause in causes if isinstance(cause, ImportError)]:
        return f"{name} needs a package that is missing: {' '.join(str(imports[-1]).split())}"
    missing = hub.HfHubHTTPError | hub.LocalEntryNotFoundError | hub.HFValidationError
    if any(isinstance(cause, missing) for cause in causes):
        return (
            f"{name} is neither a folder nor a model that can be fetched from the "
            "Hugging Face Hub. Check the spelling and the connection; for a private model, `hf auth login`."
        )
    return f"Could not load {name}: {text.splitlines()[0] if text else type(error).__name__}"


@contextmanager
def explained(name: str) -> Iterator[None]:
    try:
        yield
    except LockinError:
        raise
    except Exception as error:
        raise LockinError(_diagnose(name, error)) from error
