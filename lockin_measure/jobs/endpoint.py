"""One request to an OpenAI-compatible chat server, and what its answer amounts to: a reply or a fault."""

import base64
import json
import os
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from lockin_kit.errors import LockinError, tell
from lockin_measure.chat import Chat, Shot, as_messages, shots
from lockin_measure.params import ModelParams

KEY = "OPENAI_API_KEY"
RETRIES = 4  # by the client, with a growing pause, after a 429, a timeout or a server's error
LONGEST_WORDS = 64  # tokens, for a reply that names an option
LONGEST_THOUGHT = 4096  # tokens; servers count a thought toward the reply's limit
THOUGHTS_IN_A_ROW = 8  # after so many, the model is taken to think always, and gets the room at the first try
TEMPLATE = "chat_template_kwargs"  # as vLLM, SGLang and llama.cpp call it

# A fault is one of these or a status, and may go on with the server's own words, after a colon.
EMPTY, CUT_OFF, ONLY_A_THOUGHT = "empty reply", "cut-off reply", "only a thought"
REFUSAL, FILTERED, UNFINISHED = "refusal", "content filter", "unfinished reply"
TIMEOUT, UNREACHABLE, UNREADABLE = "timeout", "no connection", "not a chat completion"
MISFILED = "a finished reply in reasoning_content"  # where a reasoning parser puts all that has no </think>
WORTH_ANOTHER_TRY = (EMPTY, CUT_OFF, ONLY_A_THOUGHT, UNFINISHED, UNREADABLE)
# Any other `finish_reason`, such as `abort` or `error`, leaves a reply unfinished.
FINISHED = ("stop", "tool_calls", "function_call", "eos", "eos_token", "stop_sequence", "end_turn")
OUT_OF_ROOM = ("length", "model_length", "max_tokens")
BAD_REQUEST = (400, 422)
ABOUT_ONE_REQUEST = (*BAD_REQUEST, 408, 409, 413, 429)
# What a bad request says where its limit on the reply is the cause: from OpenAI, and from vLLM, SGLang or OpenAI.
LIMIT_TOO_LOW = re.compile(r"output limit was reached|try again with higher max", re.IGNORECASE)
LIMIT_TOO_HIGH = re.compile(r"tokens'? is too large|maximum context length|cannot be greater than", re.IGNORECASE)
NO_ROOM = "no room in the server's context"


@dataclass(frozen=True)
class Response:
    reply: str | None = None
    fault: str = ""  # why there is no reply

    @property
    def is_from_the_model(self) -> bool:
        return self.fault.partition(":")[0] in ("", EMPTY, CUT_OFF, ONLY_A_THOUGHT, REFUSAL, FILTERED)


def _fault(kind: str, words: str) -> Response:
    return Response(fault=f"{kind}: {' '.join(words.split())[:200]}".removesuffix(": "))


def _text_of(message: Mapping[str, Any], parts: list[Any]) -> str:
    """With the arguments of any tool call, which a server takes out of what the model wrote."""
    said = "".join(part.get("text") or "" for part in parts if part.get("type", "text") in ("text", "output_text"))
    arguments = [call["function"]["arguments"] for call in message.get("tool_calls") or ()]
    calls = [own if isinstance(own, str) else json.dumps(own, ensure_ascii=False) for own in arguments]
    return "\n".join([said, *calls]).strip()


def read_choice(choice: Mapping[str, Any]) -> Response:
    message, ending = choice.get("message") or {}, (choice.get("finish_reason") or "stop").lower()
    content = message.get("content") or []
    parts = [
        {"text": part} if isinstance(part, str) else part
        for part in ([content] if isinstance(content, str) else content)
    ]
    text = _text_of(message, parts)
    has_thought = message.get("reasoning") or message.get("reasoning_content")
    if refusal := "".join(part.get("refusal") or "" for part in [message, *parts]):
        return _fault(REFUSAL, refusal)
    if ending == "content_filter":
        return Response(fault=FILTERED)
    if ending in OUT_OF_ROOM:
        is_thinking = has_thought or "<think>" in text or not text  # OpenAI shows no thought
        return Response(fault=ONLY_A_THOUGHT if is_thinking else CUT_OFF)
    if ending not in FINISHED:
        return _fault(UNFINISHED, ending)
    return Response(text) if text else Response(fault=MISFILED if has_thought else EMPTY)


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
        self._refused: dict[str, object] = {}  # fields of a request that this server does not take
        self._thoughts_in_a_row = 0

    def _without_key(self, text: str) -> str:
        is_a_secret = len(self._key) >= 8  # a placeholder such as `1` or `EMPTY` may well be part of a reply
        return text.replace(self._key, "[key]") if is_a_secret else text

    def _settings(self, room: int | None) -> dict[str, Any]:
        limit = "max_completion_tokens" if "max_tokens" in self._refused else "max_tokens"
        template = {"enable_thinking": False} | self.params.chat_template  # with the default that a local model has
        settings = {limit: room, "temperature": 0, TEMPLATE: template}
        return {name: value for name, value in settings.items() if name not in self._refused and value is not None}

    def _learn_from(self, reason: str, settings: Mapping[str, Any]) -> bool:
        """Whether the server has named a field that a request can do without."""
        words = {"max_tokens": "max_completion_tokens", "temperature": "temperature", TEMPLATE: "chat_template"}
        field = next((name for name, word in words.items() if name in settings and word in reason.lower()), None)
        if field == TEMPLATE and self.params.chat_template:
            raise LockinError(
                f"model.chat_template: {self.params.endpoint} takes no arguments for its template ({reason[:200]}). "
                "Remove the key, and set them where the server is started."
            )
        if field and self._refused.setdefault(field, reason) is reason and field == "temperature":
            tell(f"{self.params.endpoint} refuses a temperature of 0, so each reply is one sample at its default.")
        return field is not None

    def _stop(self, status: int, reason: str) -> LockinError:
        remedies = {
            401: f"Set {KEY}.",
            403: f"Check {KEY}.",
            404: "Check model.name, and that the address ends in /v1.",
        }
        said = "" if status in (401, 403) else f": {reason[:300]}"  # it may quote a part of the key
        return LockinError(f"{self.params.endpoint} answered with status {status}{said}. {remedies.get(status, '')}")

    def _once(self, messages: list[Any], room: int | None) -> Response:
        """With no `room`, the server gives all that its context has left."""
        import openai

        settings = self._settings(room)
        create = self._client.chat.completions.with_raw_response.create  # its types do not allow for other servers
        try:
            body = self._without_key(create(model=self.params.name, messages=messages, extra_body=settings).text)
        except openai.APITimeoutError:
            return Response(fault=TIMEOUT)
        except openai.APIConnectionError:
            return Response(fault=UNREACHABLE)
        except openai.APIStatusError as error:
            status, reason = error.status_code, self._without_key(error.response.text)
            if status in BAD_REQUEST and LIMIT_TOO_LOW.search(reason):
                return Response(fault=ONLY_A_THOUGHT)
            if status in BAD_REQUEST and LIMIT_TOO_HIGH.search(reason):
                return self._once(messages, None) if room else _fault(NO_ROOM, reason)
            if status in BAD_REQUEST and self._learn_from(reason, settings):
                return self._once(messages, room)
            if status in ABOUT_ONE_REQUEST or status >= 500:
                return _fault(f"status {status}", reason)
            raise self._stop(status, reason) from None
        try:
            return read_choice(json.loads(body)["choices"][0])
        except (ValueError, LookupError, TypeError, AttributeError):
            return _fault(UNREADABLE, body)

    def ask(self, chat: Chat, longest_reply: int, png_of: Callable[[Shot], bytes]) -> Response:
        """A reply that is not whole is asked for once more, with four times the room, and with room for a thought."""
        messages, room = _messages(chat, png_of), longest_reply or LONGEST_WORDS
        always_thinks = self._thoughts_in_a_row >= THOUGHTS_IN_A_ROW
        response = self._once(messages, room + LONGEST_THOUGHT if always_thinks else room)
        thinks = always_thinks or response.fault == ONLY_A_THOUGHT
        self._thoughts_in_a_row = self._thoughts_in_a_row + 1 if thinks else 0
        if response.fault.partition(":")[0] in WORTH_ANOTHER_TRY:
            return self._once(messages, 4 * room + (LONGEST_THOUGHT if thinks else 0))
        return response
