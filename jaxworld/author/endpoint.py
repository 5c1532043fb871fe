"""A client for a language model behind an OpenAI-compatible server. It adds retries, limits and redaction of keys."""

import ipaddress
import json
import re
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import httpx2
import openai

from jaxworld.errors import JaxworldError, JaxworldValueError, join_names
from jaxworld.validation import as_count

MAX_REPLY_BYTES = 2**22
MAX_RETRY_DELAY = 60  # seconds
MAX_TIMEOUT = 86400  # seconds
LOCAL_SERVER_ADVICE = """To run a model on this machine, start llama.cpp's server:

    llama-server -hf HuggingFaceTB/SmolLM2-360M-Instruct-GGUF --port 8080

and add `--endpoint http://127.0.0.1:8080/v1 --small`. A larger model does better, and needs no --small."""

_FIRST_RETRY_DELAY = 1.0  # seconds; it doubles with each retry
_TRANSIENT_STATUSES = (408, 425, 429, 500, 502, 503, 504, 529)
_ALLOWED_HEADERS = {"host", "accept", "content-type", "content-length", "user-agent", "x-stainless-raw-response"}
_MIN_SECRET_LENGTH = 8  # local servers take keys such as "none", which an answer may contain by coincidence
_ADVICE_BY_STATUS = {
    401: " Put its key in a variable, and name that with --key-variable.",
    403: " Check the key and --model.",
    404: " Check --model, and the URL, which usually ends in /v1.",
    **dict.fromkeys(range(300, 400), " Redirects are not followed: give the final URL."),
}

Message = dict[str, Any]  # of the chat, with a "role" and its "content"


@dataclass(frozen=True)
class Endpoint:
    """A server of OpenAI's chat completions API, such as llama.cpp's, vLLM's or OpenAI's own.

    Attributes:
        url: The base URL, such as "http://127.0.0.1:8080/v1". It may hold a password, so `repr` leaves it out.
        model: The model's name. It may be left out if the server has only one.
        key: The API key. It is never read from the environment, and is sent only over https or to this machine.
        timeout: The seconds to wait for one reply.
        retries: How often to retry after a timeout, a rate limit, a server error or a broken connection.
        max_tokens: The length limit of one reply.
    """

    url: str = field(repr=False)
    model: str | None = None
    key: str | None = field(default=None, repr=False)
    timeout: float = 300
    retries: int = 3
    max_tokens: int = 4096


class Reply(NamedTuple):
    """A model's answer."""

    text: str
    truncated: bool  # whether it ran into the token limit


class Chat:
    """Sends requests to one endpoint. It sends nothing before the first `ask`, and follows no redirect.

    Args:
        endpoint: The server.
        report: Takes a line of progress, such as the reason for a retry.
    """

    def __init__(self, endpoint: Endpoint, report: Callable[[str], object]) -> None:
        self.model = endpoint.model
        self._endpoint = endpoint
        self._report = report
        self._url = _parse_url(endpoint.url)
        self._key = (endpoint.key or "").strip()
        self._safe_url = str(self._url.copy_with(userinfo=b"", query=None, fragment=None))  # for messages
        self._secrets = [secret for secret in (self._key, self._url.password, *self._url.params.values()) if secret]
        self._unsupported_options: set[str] = set()
        self._check_settings()

    def ask(self, messages: list[Message], schema: dict[str, Any], temperature: float, seed: int) -> Reply:
        """Asks for a completion that follows a JSON schema. Options that the server refuses are dropped one by one."""
        self.model = self.model or self._find_only_model()
        while True:
            options = self._request_options(schema, temperature, seed)
            status, body = self._send_with_retries({"model": self.model, "messages": messages} | options)
            if status == 200:
                return self._parse_reply(body)
            if status not in (400, 422) or not self._drop_refused_option(options, body):
                raise self._http_error(status, body)

    def _check_settings(self) -> None:
        as_count(self._endpoint.retries, "retries", 0, 20)
        as_count(self._endpoint.max_tokens, "max_tokens")
        timeout = self._endpoint.timeout
        if not (isinstance(timeout, int | float) and 0 < timeout <= MAX_TIMEOUT):
            raise JaxworldValueError(f"timeout must be above 0 and up to {MAX_TIMEOUT:,} seconds, not {timeout!r}")
        if not re.fullmatch(r"[!-~]*", self._key):
            raise JaxworldValueError("the API key has a space or a character outside ASCII. Copy it again.")
        if (self._key or self._url.password) and self._url.scheme == "http" and not _is_local(self._url):
            raise JaxworldValueError(
                f"{self._safe_url} is not https, so anyone on the way could read its key. Use https, a tunnel to "
                "127.0.0.1, or no key."
            )

    def _request_options(self, schema: dict[str, Any], temperature: float, seed: int) -> dict[str, Any]:
        token_limit_name = "max_completion_tokens" if "max_tokens" in self._unsupported_options else "max_tokens"
        options = {
            "response_format": {"type": "json_schema", "json_schema": {"name": "world", "schema": schema}},
            "temperature": temperature,
            "seed": seed,
            token_limit_name: self._endpoint.max_tokens,
        }
        return {name: value for name, value in options.items() if name not in self._unsupported_options}

    def _drop_refused_option(self, options: dict[str, Any], error_body: str) -> bool:
        """Marks the first option that the server's error names as unsupported. Returns whether there was one."""
        for name in options:
            pattern = "response.format|schema|grammar" if name == "response_format" else name
            if re.search(pattern, error_body, re.IGNORECASE):
                self._unsupported_options.add(name)
                self._report(f"the server refuses `{name}`; asking without it")
                return True
        return False

    def _find_only_model(self) -> str:
        status, body = self._send_with_retries(None)
        if status not in (200, 404, 405):
            raise self._http_error(status, body)
        try:
            names = [self._sanitise(str(model["id"])) for model in json.loads(body)["data"]]
        except (ValueError, LookupError, TypeError, RecursionError):
            names = []
        if len(names) != 1:
            cause = f"offers {join_names(names)}" if names else "lists no models (its URL usually ends in /v1)"
            raise JaxworldValueError(f"{self._safe_url} {cause}. Name one with --model.")
        return names[0]

    def _parse_reply(self, body: str) -> Reply:
        try:
            choice = json.loads(body)["choices"][0]
            content = choice["message"].get("content") or ""
            refusal = choice["message"].get("refusal")
            text = content if isinstance(content, str) else "".join(part.get("text", "") for part in content)
        except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
            raise JaxworldError(
                f"{self._safe_url} did not answer with a chat completion: {self._sanitise(body)}"
            ) from None
        finish_reason = choice.get("finish_reason")
        if refusal or finish_reason == "content_filter":
            reason = str(refusal or "the server filtered its reply")
            raise JaxworldError(f"the model declined: {self._sanitise(reason)}")
        return Reply(self._redact(text, _MIN_SECRET_LENGTH), truncated=finish_reason == "length")

    # HTTP

    def _send_with_retries(self, payload: dict[str, Any] | None) -> tuple[int, str]:
        """Requests a completion or, with None, the list of models. Returns the HTTP status and the body."""
        retries = self._endpoint.retries
        for attempt in range(retries + 1):
            delay = min(_FIRST_RETRY_DELAY * 2**attempt, MAX_RETRY_DELAY)
            try:
                response, body = self._send(payload)
            except httpx2.ConnectError as error:
                message = f"cannot connect to {self._safe_url}: {self._sanitise(str(error))}. Check the address."
                if _is_local(self._url):
                    message += f"\n\n{LOCAL_SERVER_ADVICE}"
                raise JaxworldError(message) from None
            except httpx2.TimeoutException:
                cause = f"gave no reply within {self._endpoint.timeout:g} s (see --timeout)"
            except httpx2.RequestError as error:
                cause = f"broke off its reply: {self._sanitise(str(error))}"
            else:
                if response.status_code not in _TRANSIENT_STATUSES:
                    return response.status_code, body
                summary = "is limiting the rate of requests" if response.status_code == 429 else "failed"
                cause = f"{summary} (HTTP {response.status_code}: {self._server_message(body)})"
                retry_after = response.headers.get("retry-after", "")
                if re.fullmatch(r"\d{1,9}(\.\d+)?", retry_after):
                    delay = float(retry_after)
            if delay > MAX_RETRY_DELAY:
                raise JaxworldError(f"{self._safe_url} {cause}, and asks for a wait of {delay:,.0f} s. Try again then.")
            if attempt < retries:
                self._report(f"{self._safe_url} {cause}; trying again in {delay:g} s")
                time.sleep(delay)
        repetition = f", {retries + 1} times in a row" if retries else ""
        raise JaxworldError(f"{self._safe_url} {cause}{repetition}")

    def _send(self, payload: dict[str, Any] | None) -> tuple[httpx2.Response, str]:
        """Streams the reply, to limit its size and its total time. The client's timeout is only for each read."""
        deadline = time.monotonic() + self._endpoint.timeout
        body = bytearray()
        try:
            with self._make_client() as client:
                api = client.with_streaming_response
                request = api.models.list() if payload is None else api.chat.completions.create(**payload)
                with request as reply:
                    for chunk in reply.iter_bytes():
                        body += chunk
                        if len(body) > MAX_REPLY_BYTES:
                            raise JaxworldError(
                                f"{self._safe_url} sent over {MAX_REPLY_BYTES >> 20} MB, the limit of a reply"
                            )
                        if time.monotonic() > deadline:
                            raise httpx2.ReadTimeout("the reply trickles")
        except openai.APIStatusError as error:
            return error.response, error.response.text
        except openai.APIConnectionError as error:
            raise error.__cause__ or httpx2.ConnectError(str(error)) from None
        return reply.http_response, body.decode(errors="replace")

    def _make_client(self) -> openai.OpenAI:
        path = self._url.path.rstrip("/").removesuffix("/chat/completions")
        http_client = httpx2.Client(
            follow_redirects=False,
            trust_env=not _is_local(self._url),  # a proxy cannot reach this machine's own server
            event_hooks={"request": [self._filter_headers]},
        )
        return openai.OpenAI(
            base_url=self._url.copy_with(path=path, query=None, fragment=None),
            default_query=dict(self._url.params),
            api_key=self._key or "none",  # without one, it would take the environment's
            timeout=self._endpoint.timeout,
            max_retries=0,  # `_send_with_retries` retries, and reports why
            http_client=http_client,
        )

    def _filter_headers(self, request: httpx2.Request) -> None:
        """Removes the organisation, project and other headers that the client takes from the environment."""
        allowed = _ALLOWED_HEADERS | {"authorization"} if self._url.userinfo else _ALLOWED_HEADERS
        for name in set(request.headers) - allowed:
            del request.headers[name]
        request.headers["Accept-Encoding"] = "identity"
        if self._key:
            request.headers.setdefault("Authorization", f"Bearer {self._key}")

    # Messages

    def _http_error(self, status: int, body: str) -> JaxworldError:
        advice = _ADVICE_BY_STATUS.get(status, "")
        return JaxworldError(
            f"{self._safe_url} refused the request (HTTP {status}: {self._server_message(body)}).{advice}"
        )

    def _server_message(self, body: str) -> str:
        try:
            return self._sanitise(str(json.loads(body)["error"]["message"]))
        except (ValueError, LookupError, TypeError, RecursionError):
            return self._sanitise(body) or "no message"

    def _sanitise(self, text: str) -> str:
        """Makes a server's text safe to print."""
        return one_line(self._redact(text, min_length=1))

    def _redact(self, text: str, min_length: int) -> str:
        """Hides secrets of at least `min_length`, since servers quote the key. A short one must be a whole word."""
        for secret in self._secrets:
            if len(secret) >= _MIN_SECRET_LENGTH:
                text = text.replace(secret, "[key]")
            elif len(secret) >= min_length:
                text = re.sub(rf"(?<![\w.-]){re.escape(secret)}(?![\w-])", "[key]", text)
        return text


def is_same_server(url: str, other_url: str) -> bool:
    """Returns whether two URLs have the same scheme, host and port."""
    first = _parse_url(url)
    second = _parse_url(other_url)
    return (first.scheme, first.host, first.port) == (second.scheme, second.host, second.port)


def one_line(text: str, max_length: int = 400) -> str:
    """Shortens untrusted text to one line without control characters."""
    visible = "".join(character if character.isprintable() else " " for character in text[: 4 * max_length])
    line = " ".join(visible.split())
    return line if len(line) <= max_length else line[:max_length] + "..."


def _parse_url(text: Any) -> httpx2.URL:
    """The error does not repeat the text, which may be a key in the wrong place."""
    try:
        url = httpx2.URL(text.strip())
        if url.scheme in ("http", "https") and url.host.encode("idna") and 0 < (url.port or 80) < 2**16:
            return url
    except (httpx2.InvalidURL, AttributeError, ValueError):
        pass
    raise JaxworldValueError("the endpoint must be a URL with http:// or https://, such as http://127.0.0.1:8080/v1")


def _is_local(url: httpx2.URL) -> bool:
    try:
        return ipaddress.ip_address(url.host).is_loopback
    except ValueError:
        return url.host == "localhost"
