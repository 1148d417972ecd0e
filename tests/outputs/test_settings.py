"""The [outputs] table and the records, neither of which touches a receiver."""

import io
import json
import tomllib

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from outputs.hosts import alarm
from underwatch._config.outputs import parse
from underwatch._config.tables import SettingError
from underwatch._eval.outputs.hosts import SECRET
from underwatch._outputs import records
from underwatch._outputs.sinks import relp
from underwatch._text import defused, escaped

quickly = settings(derandomize=True, max_examples=100, deadline=None, database=None)
HOOK = 'webhook.secret_file = "secret"\nwebhook.url = '


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("settings")
    files = {"secret": SECRET, "short": "hunter2", "login": "me:hunter2", "two": "hunter2\nmore"}
    for name, text in files.items():
        (folder / name).write_text(text)
    return folder


@pytest.mark.parametrize(
    ("text", "key", "words"),
    [
        ("[sislog]", "sislog", "did you mean syslog?"),
        ("[[webhook]]", "webhook", "must be one table"),
        ('host = "a.*"', "host", "must be a host name"),
        ('spool_megabytes = "64"', "spool_megabytes", "without quotes"),
        ('metrics.address = "localhost:9"', "metrics.address", "port is a setting"),
        ("metrics.port = true", "metrics.port", "whole number"),
        ('jsonl.events = ["alarms"]', "jsonl.events", "may list only alarm,"),
        ('jsonl.format = "ecs"', "jsonl.format", "json, ocsf"),
        ('syslog.address = "localhost:514"', "syslog.address", "tcp://HOST:PORT"),
        ('syslog.ca_file = "secret"', "syslog.ca_file", "needs a tls:// or relps://"),
        ('syslog.framing = "lf"', "syslog.framing", "octet-counting, newline"),
        ('syslog.framing = "newline"', "syslog.framing", "needs a tcp:// or tls://"),
        ("[webhook]", "webhook", "needs the setting url"),
        ('webhook.secret = "hunter2"', "webhook.secret", "did you mean secret_file?"),
        (HOOK + '"https://me:hunter2@localhost"', "webhook.url", "secrets go in files"),
        (HOOK + '"https://localhost:hunter2"', "webhook.url", "https://HOST/PATH"),
        (
            HOOK.replace('"secret"', '"hunter2"') + '"http://localhost"',
            "webhook.secret_file",
            "read",
        ),
        (HOOK.replace('"secret"', '"short"') + '"http://localhost"', "webhook.secret_file", "16"),
        (HOOK + '"https://localhost"\nwebhook.ca_file = "short"', "webhook.ca_file", "PEM"),
        (HOOK + '"http://a.invalid"\nwebhook.authorization_file = "short"', "webhook.url", "clear"),
        ('nats.servers = "nats://hunter2@localhost"', "nats.servers", "credentials file"),
        ('[nats]\nservers = "a.invalid"\ncredentials_file = "login"', "nats.servers", "the clear"),
        ('[nats]\ncredentials_file = "two"', "nats.credentials_file", "not understood"),
    ],
)
def test_a_bad_setting_names_its_key_and_no_secret(folder, text, key, words):
    with pytest.raises(SettingError) as caught:
        parse(tomllib.loads(text), folder)
    assert caught.value.key == ("outputs", *key.split("."))
    assert words in caught.value.problem and "hunter2" not in str(caught.value)


def test_metrics_are_on_loopback_unless_told_otherwise(folder):
    assert parse({"metrics": {}}, folder).metrics == ("127.0.0.1", 9753)


def test_a_secret_is_the_same_however_it_was_saved_and_is_never_shown(folder):
    (folder / "windows").write_bytes(f"\ufeff{SECRET} \r\n".encode())
    nats = {"servers": "localhost", "credentials_file": "login"}
    plain, windows = (
        parse({"webhook": {"url": "http://x/TOKEN", "secret_file": it}, "nats": nats}, folder)
        for it in ("secret", "windows")
    )
    assert plain == windows
    assert not any(word in repr(plain) for word in ("TOKEN", "real secret", "hunter2"))


_WORDS = st.sampled_from(
    [
        *("secret", "login", "tls://[::1]:1", "http://[", "udp://x:99999", "https://x", "/", "\0"),
        *("alarm", "ocsf", "x" * 5000, "tcp://\u2100", "tcp://a..b"),
    ]
)
_VALUES = st.one_of(_WORDS, st.text(), st.integers(), st.floats(), st.lists(_WORDS | st.booleans()))
_KEYS = {
    "jsonl": ("path", "events", "format"),
    "syslog": ("address", "facility", "framing", "ca_file"),
    "webhook": ("url", "secret_file", "authorization_file", "cert_file", "key_file"),
    "nats": ("servers", "credentials_file", "heartbeat_seconds"),
    "metrics": ("address", "port"),
}


@quickly
@given(st.data(), st.sampled_from(sorted(_KEYS)))
def test_any_table_gives_settings_or_a_setting_error(folder, data, name):
    table = data.draw(st.dictionaries(st.sampled_from(_KEYS[name]), _VALUES))
    try:
        parsed = parse({name: table}, folder)
    except SettingError as error:
        assert error.key[:2] == ("outputs", name)
    else:
        assert parsed.metrics or name in parsed.destinations


_ANY_TEXT = st.text(st.characters(exclude_categories=()))


@quickly
@given(_ANY_TEXT, st.integers(1, 3000), st.sampled_from(["json", "ocsf"]))
def test_any_text_makes_one_line_of_json_that_fits(text, times, form):
    event = alarm(comm=text, paths=[text * times] * 2, reasons=[text] * 40)
    line = records.render(records.stamp(event, "alpha", text, 0), form, 7000)
    assert len(line) <= 7000 and line.isascii() and line.decode().isprintable()
    assert event["id"] in str(json.loads(line))


@quickly
@given(st.binary(), _ANY_TEXT)
def test_defusing_leaves_escaped_text_alone_and_leaves_no_control(data, text):
    assert defused(escaped(data)) == escaped(data)
    assert not set(defused(text).encode().decode()) & set("\0\n\r\x1b\x9b\u202e")


@quickly
@given(
    st.lists(st.sampled_from([b"7", b" ", b"rsp", b" rsp 6 ", b"200 OK", b"500", b"\n", b"\xff"]))
)
def test_only_a_200_is_a_relp_receipt(pieces):
    answer = b"".join(pieces)
    assert relp.receipt(io.BytesIO(b"7 rsp 6 200 OK\n" + answer)) == 7
    if b"200" not in answer:
        with pytest.raises(OSError):
            relp.receipt(io.BytesIO(b"7 rsp 6 " + answer))
