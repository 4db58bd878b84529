import json

import pytest
from helpers import config_of

from dqn_cli.core.redaction import could_be, redact, redact_message, redacted_keys

PRIVATE = [
    *({name: "abc123"} for name in ("api_key", "apiKey", "APIKEY", "token", "key", "hf_token", "broker_key", "pw")),
    *({name: "abc123"} for name in ("db_password", "passwd", "client_secret", "aws_access_key_id", "api_key_2")),
    {"password": 4123},
    {"pin": 4123},
    {"secretKey": 123},
    {"tokens": {"feed": "abc123"}},
    {"url": "https://proxy.example/?next=https%3A%2F%2Fme%3Aabc123%40feed.example"},
    {"prices": "../../home/user123/prices.csv"},
    {"api_keys": ["abc123", "abc123"]},
    {"broker": [{"login": {"Password": "abc123"}}]},
    {"auth": {"!tuple": ["me", "abc123"]}},
    {"headers": {"Authorization": "Basic abc123", "X-Api-Key": "abc123"}},
    {"headers": [["X-Api-Key", "abc123"]]},
    {"headers": ["Authorization: Basic abc123"]},
    {"variables": [{"name": "API_KEY", "value": "abc123"}]},
    {"arguments": ["--fast", "--token", "abc123"]},
    {"command": "simulate --password abc123 --fast"},
    {"options": '{"api_key": "abc123"}'},
    {"database": "Server=db;Uid=me;Pwd=abc123;"},
    {"database": "me:abc123@tcp(db)/prices"},
    {"url": "postgres://me:abc123@db.example/prices"},
    {"url": "redis://:p@abc123@db.example"},
    {"url": "https://me:abc/123@db.example"},
    {"url": "https://abc123@git.example/repo"},
    {"url": "https://feed.example/v1?site=3&apikey=abc123&unit=kw"},
    {"url": "https://feed.example/v1?sig=abc123"},
    {"url": "https://feed.example/v1#access_token=abc123"},
    {"url": "https://feed.example/hooks/abc123abc123abc123abc123"},
    {"model": "sk-abc123abc123abc123abc123"},
    {"feeds": {"https://me:abc123@a.example": 1, "https://you:abc123@a.example": 2}},
    {"id": "/home/user123/it's mine, all/env.py:Shop"},
    {"prices": "/home/user123"},
    {"prices": "~user123/prices.csv"},
    {"prices": r"C:\Users\A user123\prices.csv"},
    {"prices": r"\\server\user123\prices.csv"},
    {"prices": "sqlite:////Users/user123/prices.db"},
    {"command": "simulate --map=/home/a user123/map.txt --out /tmp/user123/out"},
]
HARMLESS = {
    "num_keys": 3,
    "max_tokens": 100_000,
    "key": 3,
    "pad_token": 50_256,
    "has_key": True,
    "api_key": None,
    "key_colour": "red",
    "obs_key": "image",
    "filter_keys": ["image", "speed"],
    "tokens": ["X", "O"],
    "tokenizer": "bytes",
    "monkey": "george",
    "author": "me",
    "passengers": 4_000,
    "secret_doors": 2,
    "url": "https://feed.example:8080/home/prices?site=3&max_tokens=100",
    "topic": "/robot/speed",
    "id": "secret:ALE/Pong-v5",
    "file": "data/prices.csv",
    "when": "12:30",
    "rate": float("inf"),
    "keys": ["key", "door"],
    "observation_keys": ["robot100_position"],
    "reward_per_key": 5_000,
    "key_sensor": "robot0_eef_pos",
}


@pytest.mark.parametrize("kwargs", PRIVATE, ids=json.dumps)
def test_secrets_and_folders_are_left_out(kwargs):
    public = redact({"kwargs": kwargs})
    assert "123" not in json.dumps(public)
    assert redact(public) == public and could_be(public, {"kwargs": kwargs})
    assert redacted_keys(public) or "id" in kwargs


def test_harmless_settings_stay():
    values = config_of().model_dump() | {"kwargs": HARMLESS}
    assert redact(values) == values and redacted_keys(values) == []


def test_what_is_around_a_secret_stays():
    url = "https://me:abc@feed.example/v1?site=3&token=abc&unit=kw"
    assert redact(url) == "https://<hidden>@feed.example/v1?site=3&token=<hidden>&unit=kw"
    assert redact(["/home/me/key=a/env.py:Shop", "/home/me/prices.csv"]) == ["env.py:Shop", "<path>/prices.csv"]
    assert not could_be(redact(url), url.replace("feed", "other"))


def test_a_message_loses_the_secrets_of_the_settings():
    assert "abc123" not in redact_message("KeyError('abc123 has expired')", {"kwargs": {"token": "abc123"}})
