"""`--checkpoint hf:USER/REPO`, with the real library against a stand-in for the Hub on loopback."""

import hashlib
import json
import re
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import unquote, urlsplit

import pytest
from helpers import names

import dqn_cli
from dqn_cli.reporting.bundling import writing
from dqn_cli.runs import hub

COMMIT = "c0ffee" * 6 + "1234"
ROUTE = re.compile(r"(?:/api/models)?/(\w+/[\w-]+)(?:/(revision|tree|resolve)/(\w+)/?(.*))?")


class StandIn(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.requests.append((self.command, self.path, self.headers["User-Agent"]))
        repository, kind, revision, name = ROUTE.fullmatch(unquote(urlsplit(self.path).path)).groups()
        if (files := self.server.repositories.get(repository)) is None:
            self.answer(b"", 401, {"X-Error-Code": "RepoNotFound"})
        elif revision not in (None, "main", COMMIT):
            self.answer(b"", 404, {"X-Error-Code": "RevisionNotFound"})
        elif kind == "resolve":
            self.answer(files[name], headers={"ETag": f'"{digest(files[name])}"', "X-Repo-Commit": COMMIT})
        elif kind == "tree":
            entries = [{"type": "file", "path": k, "size": len(v), "oid": digest(v)} for k, v in files.items()]
            self.answer(json.dumps(entries).encode())
        else:
            self.answer(json.dumps({"id": repository, "sha": COMMIT}).encode())

    do_HEAD = do_POST = do_PUT = do_GET

    def answer(self, body, status=200, headers=None):
        self.send_response(status)
        for header in {"Content-Length": len(body), **(headers or {})}.items():
            self.send_header(*header)
        self.end_headers()
        self.wfile.write(b"" if self.command == "HEAD" else body)

    def log_message(self, *_):
        pass


def digest(content):
    return hashlib.sha1(content).hexdigest()


def forget_library():
    for name in [name for name in sys.modules if name.partition(".")[0] == "huggingface_hub"]:
        del sys.modules[name]


@pytest.fixture
def server(monkeypatch, tmp_path):
    """The library reads its settings as it is imported, so it is imported afresh."""
    with ThreadingHTTPServer(("127.0.0.1", 0), StandIn) as server:
        server.repositories, server.requests = {}, []
        monkeypatch.setenv("HF_ENDPOINT", f"http://127.0.0.1:{server.server_port}")
        monkeypatch.setenv("HF_HOME", str(tmp_path / "cache"))
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        for name in (
            "HF_HUB_DISABLE_TELEMETRY",
            "HF_HUB_OFFLINE",
            "HF_HUB_CACHE",
            "HF_TOKEN",
            "HUGGINGFACE_CO_STAGING",
        ):
            monkeypatch.delenv(name, raising=False)
        forget_library()
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield server
        server.shutdown()
        forget_library()


def test_a_published_bundle_scores_as_its_run_and_is_cached(dqn, server, monkeypatch):
    monkeypatch.setattr(writing, "film", lambda policy: b"video")
    Path("pole.py").write_text("from gymnasium.envs.classic_control import CartPoleEnv as Pole")
    settings = {"env": {"id": "./pole.py:Pole", "max_episode_steps": 20}, "steps": 8, "backend": "eager"}
    dqn_cli.train(settings | {"eval": {"every": 0}}, "run")
    expected = dqn_cli.evaluate("run", 3, trust_code=True).returns
    assert dqn("export", "--checkpoint", "run", "--bundle", "b", "--episodes", 2, "--trust-code").status == 0
    assert not server.requests
    Path("pole.py").unlink()
    monkeypatch.delenv("HF_HUB_DISABLE_TELEMETRY")
    files = {path.relative_to("b").as_posix(): path.read_bytes() for path in Path("b").rglob("*.*")}
    server.repositories["ada/pole"] = files | {"other.bin": b"large", "code/levels.txt": b"1"}
    result = dqn_cli.evaluate("hf:ada/pole", 3, trust_code=True)
    assert (result.returns, result.checkpoint) == (expected, f"hf:ada/pole@{COMMIT}")
    assert "--trust-code" in dqn("eval", "--checkpoint", result.checkpoint).refusal
    methods, paths, agents = map(" ".join, zip(*server.requests, strict=True))
    assert set(methods.split()) == {"GET", "HEAD"} and "other.bin" not in paths and "code/levels.txt" in paths
    # With its telemetry on, the library would name the version of torch.
    assert "hf_hub/" in agents and "torch" not in agents
    (card,) = sys.modules["huggingface_hub"].ModelCard(files["README.md"].decode()).data.eval_results
    assert (card.task_type, card.metric_value) == ("reinforcement-learning", sum(expected[:2]) / 2)
    server.shutdown()
    server.server_close()
    assert dqn_cli.evaluate("hf:ada/pole", 3, trust_code=True).returns == expected


def test_what_cannot_be_fetched_is_refused_with_the_cause(dqn, server, monkeypatch):
    server.repositories["ada/chat"] = {"README.md": b"# A chat model", "model.safetensors": b"large"}
    for reference, cause in (
        ("hf:ada/gone", "ada/gone not exist private"),
        ("hf:ada/chat", "ada/chat not bundle.json"),
        ("hf:ada/chat@v2", "no revision v2"),
        ("hf:ada", "hf:USER/REPO"),
        ("hf:ada/a--b", "ada/a--b"),
    ):
        (message,) = dqn("eval", "--checkpoint", reference).refusal.splitlines()
        assert names(message, cause)
    assert not [path for _, path, _ in server.requests if "model.safetensors" in path]
    server.shutdown()
    server.server_close()
    assert names(dqn("eval", "--checkpoint", "hf:ada/pole").refusal, "reach ada/pole network")
    monkeypatch.setattr(hub, "find_spec", lambda name: None)
    assert "dqn-cli[hub]" in dqn("eval", "--checkpoint", "hf:ada/pole").refusal
