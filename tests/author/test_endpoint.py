"""The client against a server that behaves, and one that does not."""

import socket
import traceback

import pytest

import jaxworld as jw
from jaxworld.author.endpoint import MAX_REPLY_BYTES, Chat, Endpoint
from tests.author.mock_server import SILENCE, completion, failure, mock_server

KEY = "sk-not-a-real-key-1234"


@pytest.fixture(autouse=True)
def delays(monkeypatch):
    """Records each retry's delay in place of sleeping."""
    recorded = []
    monkeypatch.setattr("jaxworld.author.endpoint.time.sleep", recorded.append)
    return recorded


def ask(url, lines=None, **options):
    chat = Chat(Endpoint(url, key=KEY, **options), (lines if lines is not None else []).append)
    return chat.ask([{"role": "user", "content": "hi"}], {"type": "object"}, 0.0, 0)


def test_the_only_model_is_asked_under_the_schema_with_the_key():
    with mock_server(completion("{}", "length")) as server:
        assert ask(server.url + "/") == ("{}", True)
    (request,) = server.requests
    assert (request["model"], request["key"], request["path"]) == ("mock", f"Bearer {KEY}", "/v1/chat/completions")
    assert request["response_format"]["json_schema"]["schema"] == {"type": "object"}


def test_of_several_models_one_must_be_named():
    with mock_server(models=("a", "b")) as server, pytest.raises(jw.JaxworldError, match=r"offers a, b\. Name one"):
        ask(server.url)


def test_transient_failures_are_retried_with_backoff_or_the_servers_delay(delays):
    broken = (200, b'{"choices', {"Content-Length": 100})
    with mock_server(
        failure(429, "slow", {"Retry-After": 7}), failure(503, "loading"), broken, completion("a")
    ) as server:
        assert ask(server.url).text == "a"
    assert delays == [7, 2, 4]


def test_what_a_server_refuses_is_left_out():
    refusals = "Use max_completion_tokens, not max_tokens", "no json_schema here", "Unsupported value: 'temperature'"
    with mock_server(*(failure(400, text) for text in refusals), completion("a")) as server:
        assert ask(server.url).text == "a"
    assert server.requests[-1].keys() == {"model", "messages", "seed", "max_completion_tokens", "path", "key"}


@pytest.mark.parametrize(
    ("replies", "message"),
    [
        ([SILENCE] * 2, r"no reply within 0.2 s .*2 times in a row"),
        ([failure(429, f"{KEY} is over its quota")] * 2, r"limiting the rate .*\[key] is over its quota"),
        ([failure(429, "later", {"Retry-After": 3600})], "a wait of 3,600 s"),
        ([failure(401, f"\x1b[2Jwrong key {KEY}")], r"HTTP 401: \[2Jwrong key \[key]\). Put its key"),
        ([failure(400, "image input is not supported")], "image input is not supported"),
        ([failure(307, "moved", {"Location": "/elsewhere"})], "Redirects are not followed"),
        ([(200, b"<html>a login page", {})], "did not answer with a chat completion: <html>"),
        ([(200, b" " * (MAX_REPLY_BYTES + 1), {})], "over 4 MB"),
        ([completion("", "content_filter")], "the model declined"),
    ],
)
def test_a_lasting_failure_is_explained_without_the_key(replies, message):
    lines = []
    with mock_server(*replies) as server, pytest.raises(jw.JaxworldError, match=message) as caught:
        ask(server.url, lines, model="mock", retries=1, timeout=0.2 if SILENCE in replies else 60)
    assert len(server.requests) == len(replies)
    assert KEY not in "".join([*lines, *traceback.format_exception(caught.value)])


def test_a_key_in_a_reply_or_a_url_is_hidden():
    with mock_server(completion(f"it is {KEY}"), failure(404, "no such thing")) as server:
        assert ask(server.url).text == "it is [key]"
        with pytest.raises(jw.JaxworldError, match="HTTP 404") as caught:
            ask(server.url.replace("//", "//me:hunter2@") + "?token=abc")
    assert "hunter2" not in str(caught.value)
    assert "abc" not in str(caught.value)
    assert KEY not in repr(Endpoint(server.url, key=KEY))


def test_a_local_server_that_is_not_listening_gets_advice():
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        with pytest.raises(jw.JaxworldError, match=r"(?s)cannot connect.*llama-server"):
            ask(f"http://127.0.0.1:{unused.getsockname()[1]}/v1")


@pytest.mark.parametrize("url", ["", "localhost:8080", "ftp://127.0.0.1", "http://", "http://127.0.0.1:99999", KEY])
def test_a_bad_url_is_refused_without_repeating_it(url):
    with pytest.raises(jw.JaxworldError, match="must be a URL") as caught:
        Chat(Endpoint(url), print)
    assert KEY not in str(caught.value)


def test_nothing_of_the_environment_is_sent(monkeypatch):
    for name in ("API_KEY", "ADMIN_KEY", "ORG_ID", "PROJECT_ID"):
        monkeypatch.setenv(f"OPENAI_{name}", "private")
    monkeypatch.setenv("OPENAI_CUSTOM_HEADERS", "X-Team: private")
    with mock_server(completion("a")) as server:
        Chat(Endpoint(server.url), print).ask([], {}, 0.0, 0)
    assert "private" not in server.headers and server.requests[0]["key"] is None


@pytest.mark.parametrize(
    "endpoint", [Endpoint("http://example.test/v1", key=KEY), Endpoint("http://me:pw@example.test")]
)
def test_a_secret_is_never_sent_over_plain_http_to_another_machine(endpoint):
    with pytest.raises(jw.JaxworldError, match="is not https"):
        Chat(endpoint, print)  # which sends nothing
