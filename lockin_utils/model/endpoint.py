"""A model behind an OpenAI-compatible chat endpoint."""

import base64
import os
from collections.abc import Callable
from dataclasses import dataclass
from importlib.metadata import version
from typing import Any

from lockin_kit.errors import LockinError
from lockin_utils.chat import Chat, Shot, as_messages, shots
from lockin_utils.model.prompting import Query
from lockin_utils.params import ModelParams

KEY = "OPENAI_API_KEY"
RETRIES = 4  # by the client, with a growing pause, after a 429, a timeout or a server's error
LONGEST_WORDS = 64  # tokens, for a reply that names an option
EMPTY, CUT_OFF, TIMEOUT, UNREACHABLE = "empty reply", "cut-off reply", "timeout", "no connection"
MENDED_BY_WAITING = (408, 409, 429)
ABOUT_ONE_REQUEST = (400, 413, 422)  # too large, say


@dataclass(frozen=True)
class Response:
    reply: str | None = None
    fault: str = ""  # why there is no reply


def transcript(chat: Chat) -> str:
    """What was sent, for reading."""
    lines = [role + ": " + "".join("<image>" if isinstance(p, Shot) else p for p in parts) for role, parts in chat]
    return "\n".join(lines)


def _messages(chat: Chat, png_of: Callable[[Shot], bytes]) -> list[Any]:
    def image_part(shot: Shot) -> dict[str, Any]:
        url = f"data:image/png;base64,{base64.b64encode(png_of(shot)).decode()}"
        return {"type": "image_url", "image_url": {"url": url}}

    messages = as_messages(chat, image_part)
    for message, source in zip(messages, chat, strict=True):
        if not shots((source,)):  # every server takes a plain string
            message["content"] = "".join(part["text"] for part in message["content"])
    return messages


class Endpoint:
    """Safe to use from several threads."""

    def __init__(self, params: ModelParams) -> None:
        try:
            import openai
        except ImportError:
            raise LockinError("model.endpoint needs the `endpoint` extra: `pip install openai`.") from None
        self.params = params
        self._key = os.environ.get(KEY, "").strip()
        if not (self._key.isascii() and self._key.isprintable()):
            raise LockinError(f"{KEY} holds a character that no key has. Copy it again.")
        self._client = openai.OpenAI(
            base_url=params.endpoint, api_key=self._key or "none", timeout=params.timeout, max_retries=RETRIES
        )
        self._limit_name = "max_tokens"

    def card(self) -> dict[str, Any]:
        shape = {"depth": 0, "width": 0, "self_check": 0.0, "device": "endpoint", "revision": None, "dtype": "served"}
        return shape | {"token_budget": 0, "libraries": {"openai": version("openai")}}

    def _without_key(self, text: str) -> str:
        is_a_secret = len(self._key) >= 8  # a placeholder such as `1` or `EMPTY` may well be part of a reply
        return text.replace(self._key, "[key]") if is_a_secret else text

    def _refused(self, error: Any) -> LockinError:
        remedies = {
            401: f"Set {KEY}.",
            403: f"Check {KEY}.",
            404: "Check model.name, and that the address ends in /v1.",
        }
        remedy = remedies.get(error.status_code, "")
        said = "" if error.status_code in (401, 403) else f": {self._without_key(error.message)[:300]}"
        return LockinError(f"{self.params.endpoint} answered with status {error.status_code}{said}. {remedy}".strip())

    def _once(self, messages: list[Any], longest: int) -> Response:
        import openai

        limit: Any = {self._limit_name: longest}
        try:
            answer = self._client.chat.completions.create(
                model=self.params.name, messages=messages, temperature=0, **limit
            )
        except openai.APITimeoutError:
            return Response(fault=TIMEOUT)
        except openai.APIConnectionError:
            return Response(fault=UNREACHABLE)
        except openai.APIStatusError as error:
            if error.status_code in MENDED_BY_WAITING or error.status_code >= 500:
                return Response(fault=f"status {error.status_code}")
            if "max_tokens" in limit and "max_completion_tokens" in error.message:  # the limit's newer name
                self._limit_name = "max_completion_tokens"
                return self._once(messages, longest)
            if error.status_code in ABOUT_ONE_REQUEST:
                return Response(fault=f"status {error.status_code}: {self._without_key(error.message)[:200]}")
            raise self._refused(error) from None
        except (openai.APIError, ValueError):  # a body that is not JSON
            return Response(fault=EMPTY)
        if not getattr(answer, "choices", None):
            return Response(fault=EMPTY)
        choice = answer.choices[0]
        if choice.finish_reason in ("length", "content_filter"):
            return Response(fault=CUT_OFF)
        # A server may have taken a tool call out of the text.
        calls = [call.function.arguments for call in getattr(choice.message, "tool_calls", None) or ()]
        text = "\n".join([getattr(choice.message, "content", None) or "", *calls]).strip()
        return Response(self._without_key(text)) if text else Response(fault=EMPTY)

    def ask(self, query: Query, png_of: Callable[[Shot], bytes]) -> Response:
        """An empty or cut-off reply is asked for once more, with four times the room."""
        messages, longest = _messages(query.messages, png_of), query.longest_reply or LONGEST_WORDS
        response = self._once(messages, longest)
        return self._once(messages, 4 * longest) if response.fault in (EMPTY, CUT_OFF) else response
