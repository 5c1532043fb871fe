"""A chat with a model behind an OpenAI-compatible server."""

import ipaddress
import json
import re
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple, NoReturn

import httpx2
import openai

from jaxworld.errors import JaxworldValueError, listing
from jaxworld.validation import as_count

MAX_REPLY_BYTES = 2**22
MAX_WAIT = 60  # seconds before a retry
MAX_TIMEOUT = 86400
_FIRST_WAIT = 1.0
_PASSING = (408, 425, 429, 500, 502, 503, 504, 529)
_SENT_HEADERS = {"host", "accept", "content-type", "content-length", "user-agent", "x-stainless-raw-response"}
_SHORTEST_SECRET = 8  # local servers take words such as "none", which an answer may hold by chance
LOCAL_SERVER = """To run a model on this machine, start llama.cpp's server:

    llama-server -hf HuggingFaceTB/SmolLM2-360M-Instruct-GGUF --port 8080

and add `--endpoint http://127.0.0.1:8080/v1 --small`. A larger model does better, and needs no --small."""

Message = dict[str, Any]


@dataclass(frozen=True)
class Endpoint:
    """A server of the chat completions API."""

    url: str = field(repr=False)  # such as "http://127.0.0.1:8080/v1"; it may hold a password
    model: str | None = None  # by default the server's only one
    key: str | None = field(default=None, repr=False)
    timeout: float = 300  # seconds for one reply
    retries: int = 3  # after a time-out, a rate limit, a server's error or a broken connection
    max_tokens: int = 4096  # in one reply


class Reply(NamedTuple):
    text: str
    cut_off: bool


class Chat:
    """Nothing is sent before the first question, and no redirect is followed."""

    def __init__(self, endpoint: Endpoint, report: Callable[[str], object]) -> None:
        self._endpoint, self._report, self.model = endpoint, report, endpoint.model
        self._url, self._key = _checked_url(endpoint.url), (endpoint.key or "").strip()
        self._name = str(self._url.copy_with(userinfo=b"", query=None, fragment=None))
        self._secrets = [one for one in (self._key, self._url.password, *self._url.params.values()) if one]
        self._refused: set[str] = set()  # the optional parts of a request that this server does not take
        as_count(endpoint.retries, "retries", 0, 20)
        as_count(endpoint.max_tokens, "max_tokens")
        if not (isinstance(endpoint.timeout, int | float) and 0 < endpoint.timeout <= MAX_TIMEOUT):
            raise JaxworldValueError(
                f"timeout must be above 0 and up to {MAX_TIMEOUT:,} seconds, not {endpoint.timeout!r}"
            )
        if not re.fullmatch(r"[!-~]*", self._key):
            raise JaxworldValueError("the API key has a space or a character outside ASCII. Copy it again.")
        if (self._key or self._url.password) and self._url.scheme == "http" and not _is_local(self._url):
            raise JaxworldValueError(
                f"{self._name} is not https, so anyone on the way could read its key. Use https, a tunnel to "
                "127.0.0.1, or no key."
            )

    def ask(self, messages: list[Message], schema: dict[str, Any], temperature: float, seed: int) -> Reply:
        self.model = self.model or self._only_model()
        while True:
            options = self._options(schema, temperature, seed)
            status, body = self._request({"model": self.model, "messages": messages} | options)
            if status == 200:
                return self._reply(body)
            if status not in (400, 422) or not self._give_up_one(options, body):
                self._fail(status, body)

    def _options(self, schema: dict[str, Any], temperature: float, seed: int) -> dict[str, Any]:
        constraint = {"type": "json_schema", "json_schema": {"name": "world", "schema": schema}}
        limit = "max_completion_tokens" if "max_tokens" in self._refused else "max_tokens"
        options = {"response_format": constraint, "temperature": temperature, "seed": seed}
        options[limit] = self._endpoint.max_tokens
        return {name: value for name, value in options.items() if name not in self._refused}

    def _give_up_one(self, options: dict[str, Any], complaint: str) -> bool:
        """Servers differ in what they take, and name what they refuse."""
        for name in options:
            if re.search("response.format|schema|grammar" if name == "response_format" else name, complaint, re.I):
                self._refused.add(name)
                self._report(f"the server refuses `{name}`; asking without it")
                return True
        return False

    def _only_model(self) -> str:
        status, body = self._request(None)
        if status not in (200, 404, 405):
            self._fail(status, body)
        try:
            names = [self._shown(str(model["id"])) for model in json.loads(body)["data"]]
        except (ValueError, LookupError, TypeError, RecursionError):
            names = []
        if len(names) != 1:
            offer = f"offers {listing(names)}" if names else "lists no models (its URL usually ends in /v1)"
            raise JaxworldValueError(f"{self._name} {offer}. Name one with --model.")
        return names[0]

    def _reply(self, body: str) -> Reply:
        try:
            choice = json.loads(body)["choices"][0]
            content, refusal = choice["message"].get("content") or "", choice["message"].get("refusal")
            text = content if isinstance(content, str) else "".join(part.get("text", "") for part in content)
        except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
            raise JaxworldValueError(
                f"{self._name} did not answer with a chat completion: {self._shown(body)}"
            ) from None
        if refusal or choice.get("finish_reason") == "content_filter":
            raise JaxworldValueError(
                f"the model declined: {self._shown(str(refusal or 'the server filtered its reply'))}"
            )
        return Reply(self._hidden(text, _SHORTEST_SECRET), choice.get("finish_reason") == "length")

    def _request(self, payload: dict[str, Any] | None) -> tuple[int, str]:
        """Asks for a completion, or with None for the models."""
        retries = self._endpoint.retries
        for tried in range(retries + 1):
            wait = min(_FIRST_WAIT * 2**tried, MAX_WAIT)
            try:
                response, body = self._send(payload)
            except httpx2.ConnectError as error:
                advice = f"Check the address.\n\n{LOCAL_SERVER}" if _is_local(self._url) else "Check the address."
                raise JaxworldValueError(
                    f"cannot connect to {self._name}: {self._shown(str(error))}. {advice}"
                ) from None
            except httpx2.TimeoutException:
                cause = f"gave no reply within {self._endpoint.timeout:g} s (see --timeout)"
            except httpx2.RequestError as error:
                cause = f"broke off its reply: {self._shown(str(error))}"
            else:
                if response.status_code not in _PASSING:
                    return response.status_code, body
                what = "is limiting the rate of requests" if response.status_code == 429 else "failed"
                cause = f"{what} (HTTP {response.status_code}: {self._said(body)})"
                if re.fullmatch(r"\d{1,9}(\.\d+)?", asked := response.headers.get("retry-after", "")):
                    wait = float(asked)
            if wait > MAX_WAIT:
                raise JaxworldValueError(f"{self._name} {cause}, and asks for a wait of {wait:,.0f} s. Try again then.")
            if tried < retries:
                self._report(f"{self._name} {cause}; trying again in {wait:g} s")
                time.sleep(wait)
        raise JaxworldValueError(f"{self._name} {cause}" + f", {retries + 1} times in a row" * (retries > 0))

    def _send(self, payload: dict[str, Any] | None) -> tuple[httpx2.Response, str]:
        deadline, body = time.monotonic() + self._endpoint.timeout, bytearray()
        try:
            with self._client() as client:
                streamed = client.with_streaming_response
                asking = streamed.models.list() if payload is None else streamed.chat.completions.create(**payload)
                with asking as reply:
                    for chunk in reply.iter_bytes():
                        body += chunk
                        if len(body) > MAX_REPLY_BYTES:
                            raise JaxworldValueError(
                                f"{self._name} sent over {MAX_REPLY_BYTES >> 20} MB, the limit of a reply"
                            )
                        if time.monotonic() > deadline:
                            raise httpx2.ReadTimeout("the reply trickles")
        except openai.APIStatusError as error:
            return error.response, error.response.text
        except openai.APIConnectionError as error:
            raise error.__cause__ or httpx2.ConnectError(str(error)) from None
        return reply.http_response, body.decode(errors="replace")

    def _client(self) -> openai.OpenAI:
        path = self._url.path.rstrip("/").removesuffix("/chat/completions")
        transport = httpx2.Client(
            follow_redirects=False,
            trust_env=not _is_local(self._url),  # a proxy cannot reach this machine's own server
            event_hooks={"request": [self._keep_own_headers]},
        )
        return openai.OpenAI(
            base_url=self._url.copy_with(path=path, query=None, fragment=None),
            default_query=dict(self._url.params),
            api_key=self._key or "none",  # or it would take the environment's
            timeout=self._endpoint.timeout,
            max_retries=0,  # `_request` says what it waits for
            http_client=transport,
        )

    def _keep_own_headers(self, request: httpx2.Request) -> None:
        """The client adds an organisation, a project and more from the environment, which are not this server's."""
        for name in set(request.headers) - _SENT_HEADERS - ({"authorization"} if self._url.userinfo else set()):
            del request.headers[name]
        request.headers["Accept-Encoding"] = "identity"
        if self._key:
            request.headers.setdefault("Authorization", f"Bearer {self._key}")

    def _fail(self, status: int, body: str) -> NoReturn:
        advice = {
            401: " Put its key in a variable, and name that with --key-variable.",
            403: " Check the key and --model.",
            404: " Check --model, and the URL, which usually ends in /v1.",
        }.get(status, " Redirects are not followed: give the final URL." * (300 <= status < 400))
        raise JaxworldValueError(f"{self._name} refused the request (HTTP {status}: {self._said(body)}).{advice}")

    def _said(self, body: str) -> str:
        try:
            return self._shown(str(json.loads(body)["error"]["message"]))
        except (ValueError, LookupError, TypeError, RecursionError):
            return self._shown(body) or "no message"

    def _shown(self, text: str) -> str:
        return one_line(self._hidden(text, 1))

    def _hidden(self, text: str, shortest: int) -> str:
        """Servers quote the key in their complaints."""
        for secret in self._secrets:
            if len(secret) >= _SHORTEST_SECRET:
                text = text.replace(secret, "[key]")
            elif len(secret) >= shortest:
                text = re.sub(rf"(?<![\w.-]){re.escape(secret)}(?![\w-])", "[key]", text)
        return text


def is_same_server(url: str, other: str) -> bool:
    first, second = _checked_url(url), _checked_url(other)
    return (first.scheme, first.host, first.port) == (second.scheme, second.host, second.port)


def one_line(text: str, most: int = 400) -> str:
    """Another's text as it can be printed: short, and with nothing that steers a terminal."""
    line = " ".join("".join(letter if letter.isprintable() else " " for letter in text[: 4 * most]).split())
    return line if len(line) <= most else line[:most] + "..."


def _checked_url(text: Any) -> httpx2.URL:
    """The message does not repeat it, as it may be a key in the wrong place."""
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
