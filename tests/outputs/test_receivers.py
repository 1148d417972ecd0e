"""Each output against a real receiver."""

import json
import os
import socket
import threading

import jsonschema
import pytest
from guests import eventually
from ocsf_json_schema import OcsfJsonSchemaEmbedded, get_ocsf_schema
from standardwebhooks import Webhook, WebhookVerificationError

from outputs import servers
from outputs.hosts import AWKWARD, FULL, alarm, decision, disk_change, lines, point, vault
from underwatch._eval.outputs.hosts import SECRET
from underwatch._outputs import delivery, ocsf

JSONL = '[jsonl]\npath = "log/events.jsonl"\n'
STAGE = {"type": "stage", "pid": 85, "comm": "scrambler", "from": 0, "to": 1, "score": 0.6}


def webhook(receiver, more=""):
    return f'[webhook]\nurl = "{receiver.url}/hook/TOKEN?key=TOKEN"\nsecret_file = "secret"\n{more}'


def test_the_file_has_every_event_and_survives_rotation_and_a_torn_line(host):
    alpha = host(JSONL)
    path, first = alpha.folder / "log/events.jsonl", alarm()
    alpha.publish("web", STAGE)
    alpha.publish("web", first)
    eventually(lambda: len(lines(path)) == 2)
    assert lines(path)[1].items() >= {**first, "host": "alpha", "guest": "web"}.items()
    path.rename(path.with_suffix(".1"))
    path.write_text('{"torn')
    alpha.publish(None, {"type": "notice", "message": "hello"})
    alpha.close()
    assert json.loads(path.read_text().splitlines()[1])["message"] == "hello"


def test_a_path_that_is_no_file_is_named_and_nothing_is_lost(host):
    alpha = host('[jsonl]\npath = "events"')
    os.mkfifo(alpha.folder / "events")
    alpha.publish("web", alarm())
    alpha.expect_notice("is not a regular file")
    (alpha.folder / "events").unlink()
    alpha.expect_notice("works again")
    assert len(lines(alpha.folder / "events")) == 1


def test_every_kind_of_event_is_valid_ocsf(host):
    types = ["alarm", "vault", "decision", "coverage", "stage", "notice", "point", "disk"]
    alpha = host(JSONL + f'format = "ocsf"\nevents = {types}')
    lost = {"type": "coverage", "state": "lost", "reason": "QEMU exited"}
    alarms = [alarm(action=action) for action in ("kill", "pause", "log")]
    for event in (*alarms, vault(lost=1), decision(), decision(choice="kill"), lost, STAGE):
        alpha.publish("web", event)
    alpha.publish(None, {"type": "notice", "message": "hello"})
    for event in (point(), disk_change(), disk_change("")):
        alpha.publish("web", event)
    alpha.close()
    events = lines(alpha.folder / "log/events.jsonl")
    schemas = OcsfJsonSchemaEmbedded(get_ocsf_schema(ocsf.VERSION))
    for event in events:
        name = schemas.lookup_class_name_from_uid(event["class_uid"])
        schema = schemas.get_class_schema(name, event["metadata"]["profiles"])
        validator = jsonschema.Draft202012Validator(schema)
        assert [error.message for error in validator.iter_errors(event)] == []
        assert not validator.is_valid({**event, "invented": 1})
    assert [it["type_uid"] for it in events] == [*[200401] * 3, 200402, 200403, 200402, *[99] * 6]
    assert (events[-3]["unmapped"], events[-3]["time"]) == ({"id": "17"}, 1798232730500)
    assert [(it["severity_id"], it["message"]) for it in events[-2:]] == [(4, FULL), (1, "disk")]
    assert len({event["finding_info"]["uid"] for event in events[:6]}) == 1
    assert events[0]["evidences"][0] == {"process": {"pid": 85, "name": "scrambler"}}
    assert events[0]["device"] == {"type_id": 6, "name": "web", "hypervisor": "alpha"}


def test_an_alarm_with_no_process_names_none_in_ocsf(host):
    alpha = host(JSONL + 'format = "ocsf"')
    alpha.publish("web", alarm(pid=None, comm=None))
    alpha.close()
    (event,) = lines(alpha.folder / "log/events.jsonl")
    assert event["message"] == "an unknown process damaged at least 14 files"
    assert [list(it) for it in event["evidences"]] == [["file"], ["file"]]


@pytest.fixture
def rsyslog(tmp_path_factory, certificates, cleanup):
    def make(transport, **options):
        folder = tmp_path_factory.mktemp("syslog") / "r"
        server = servers.Rsyslog(folder, transport, certificates, **options)
        cleanup.callback(server.kill)
        server.start()
        return server

    return make


def client_files(certificates, name="client"):
    files = {"ca": "ca.pem", "cert": f"{name}.pem", "key": f"{name}.key"}
    return "".join(f'{key}_file = "{certificates / file}"\n' for key, file in files.items())


@pytest.mark.parametrize("transport", ["unix", "udp", "tcp", "tls", "relp", "relps"])
def test_rsyslog_gets_one_whole_message_for_each_event(host, rsyslog, certificates, transport):
    server = rsyslog(transport)
    tls = client_files(certificates) if transport in ("tls", "relps") else ""
    alpha = host(f'[syslog]\naddress = "{server.address}"\nfacility = "local3"\n{tls}')
    alpha.publish("web", STAGE)
    alpha.publish(AWKWARD, alarm(1, comm=AWKWARD))
    alpha.publish("web", alarm(2, paths=["/" + "\U0001f600" * 4000] * 32))
    alpha.publish("web", vault(2))
    eventually(lambda: len(server.messages()) == 3)
    alpha.close()
    assert alpha.notices == []
    awkward, long, kept = server.messages()
    assert (awkward[0], awkward[2], kept[0]) == ("local3.crit", "underwatch", "local3.info")
    assert transport == "unix" or (awkward[1], awkward[3]) == ("alpha", "alarm")
    assert awkward[4]["guest"].isprintable() and awkward[4]["comm"].isprintable()
    assert long[4].items() >= {"id": alarm(2)["id"], "files": 14, "truncated": True}.items()


def check_that_no_guest_splits_a_message(host, server, settings):
    alpha = host(f'[syslog]\naddress = "{server.address}"\n{settings}')
    forged = "\n<2>1 - other underwatch - alarm - {}\r\n\0\x85\u2028\n9 <2>forged"
    alpha.publish(forged, alarm(1, comm=forged, paths=[forged], reasons=[forged]))
    # rsyslog splits a line that is too long for it.
    alpha.publish("web", alarm(2, paths=[forged * 4000] * 32))
    alpha.publish("web", vault(2))
    eventually(lambda: len(server.messages()) >= 3)
    alpha.close()
    assert alpha.notices == []
    assert [(it[1], it[3], it[4]["id"]) for it in server.messages()] == [
        ("alpha", "alarm", alarm(1)["id"]),
        ("alpha", "alarm", alarm(2)["id"]),
        ("alpha", "vault", alarm(2)["id"]),
    ]


@pytest.mark.parametrize("transport", ["tcp", "tls"])
def test_an_rsyslog_that_knows_only_newlines_gets_whole_messages(
    host, rsyslog, certificates, transport
):
    tls = client_files(certificates) if transport == "tls" else ""
    server = rsyslog(transport, counts_octets=False)
    check_that_no_guest_splits_a_message(host, server, f'framing = "newline"\n{tls}')


@pytest.mark.parametrize(
    ("source", "settings"),
    [("syslog", ""), ("syslog", 'framing = "octet-counting"'), ("network", 'framing = "newline"')],
)
def test_each_source_of_syslog_ng_gets_whole_messages(host, tmp_path, cleanup, source, settings):
    cleanup.callback((server := servers.SyslogNg(tmp_path / "server", source)).kill)
    server.start()
    check_that_no_guest_splits_a_message(host, server, settings)


def test_by_default_each_output_gets_a_disks_problem_and_no_point(host, rsyslog, receiver):
    server = rsyslog("tcp")
    alpha = host(f'{JSONL}[syslog]\naddress = "{server.address}"\n{webhook(receiver)}')
    for event in (point(), disk_change(), point(), disk_change("")):
        alpha.publish("web", event)
    eventually(lambda: len(server.messages()) >= 2 and alpha.output("webhook").delivered >= 2)
    assert [(it[0], it[3]) for it in server.messages()] == [
        ("daemon.err", "disk"),
        ("daemon.info", "disk"),
    ]
    assert [it["problem"] for it in receiver.taken] == [FULL, ""]
    alpha.close()
    assert [it["problem"] for it in lines(alpha.folder / "log/events.jsonl")] == [FULL, ""]


@pytest.mark.parametrize("transport", ["tcp", "relp"])
def test_what_is_raised_while_rsyslog_is_dead_arrives_once_it_is_back(host, rsyslog, transport):
    server = rsyslog(transport)
    alpha = host(f'[syslog]\naddress = "{server.address}"')
    alpha.publish("web", alarm(0))
    eventually(lambda: server.messages() and not alpha.output("syslog").waiting)
    server.kill()
    for number in range(1, 100):
        alpha.publish("web", alarm(number))
    alpha.expect_notice("Connection refused")
    server.start()
    eventually(lambda: len(server.messages()) >= 100)
    assert sorted(it[4]["id"] for it in server.messages()) == sorted(
        alarm(number)["id"] for number in range(100)
    )


def test_a_syslog_server_that_refuses_our_certificate_has_not_been_delivered_to(
    host, rsyslog, certificates
):
    server = rsyslog("tls")
    alpha = host(
        f'[syslog]\naddress = "{server.address}"\n{client_files(certificates, "stranger")}'
    )
    alpha.publish("web", alarm())
    alpha.expect_notice("cannot send")
    assert (alpha.output("syslog").waiting, server.messages()) == (1, [])


def test_a_syslog_server_that_dies_without_reading_has_not_been_delivered_to(host):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        alpha = host(f'[syslog]\naddress = "tcp://127.0.0.1:{listener.getsockname()[1]}"')
        alpha.publish("web", alarm())
        with listener.accept()[0] as connection:
            connection.recv(1, socket.MSG_PEEK)
        alpha.expect_notice("cannot send")
        assert alpha.output("syslog").waiting == 1
        listener.close()
        alpha.close()


def test_the_reference_library_accepts_the_webhooks_signature(
    host, certificates, cleanup, tmp_path
):
    cleanup.callback((receiver := servers.Receiver(certificates)).kill)
    (tmp_path / "bearer").write_text("Bearer TOKEN\r\n")
    more = f'ca_file = "{certificates}/ca.pem"\nauthorization_file = "../bearer"'
    alpha = host(webhook(receiver, more))
    alpha.publish("web", STAGE)
    alpha.publish("web", alarm(comm=AWKWARD))
    alpha.close()
    ((path, headers, body),) = receiver.posts
    assert (path, headers["authorization"]) == ("/hook/TOKEN?key=TOKEN", "Bearer TOKEN")
    assert Webhook(SECRET).verify(body, headers)["uid"] == headers["webhook-id"]
    with pytest.raises(WebhookVerificationError):
        Webhook(SECRET).verify(body.replace(b"kill", b"none"), headers)


def test_nothing_is_posted_to_a_server_that_is_not_trusted(host, certificates, cleanup):
    cleanup.callback((receiver := servers.Receiver(certificates)).kill)
    alpha = host(webhook(receiver, f'ca_file = "{certificates}/stranger.pem"'))
    alpha.publish("web", alarm())
    alpha.expect_notice("certificate verify failed")
    assert receiver.posts == []


@pytest.mark.parametrize("status", [302, 401, 503])
def test_a_post_is_repeated_with_its_id_until_it_is_taken(host, receiver, status):
    receiver.answer = lambda event: status if len(receiver.posts) < 3 else 200
    alpha = host(webhook(receiver))
    alpha.publish("web", alarm())
    alpha.expect_notice("works again")
    assert len({(path, headers["webhook-id"]) for path, headers, _ in receiver.posts}) == 1
    assert (len(receiver.taken), len(alpha.notices)) == (1, 2)
    assert str(status) in alpha.notices[0] and "TOKEN" not in alpha.notices[0]


def test_an_event_that_is_rejected_holds_up_no_other_and_is_tried_again(
    host, receiver, monkeypatch
):
    monkeypatch.setattr(delivery, "_RETRY_REJECTED_AFTER", 0.2)
    receiver.answer = lambda event: 413 if event["guest"] == "big" else 200
    alpha = host(webhook(receiver))
    alpha.publish("big", alarm(1))
    alpha.publish("web", alarm(2))
    eventually(lambda: receiver.taken)
    eventually(lambda: alpha.output("webhook").delivered)
    assert not alpha.output("webhook").working
    receiver.answer = lambda event: 200
    alpha.expect_notice("works again")
    assert (len(alpha.notices), alpha.output("webhook").waiting) == (2, 0)
    assert [event["guest"] for event in receiver.taken] == ["web", "big"]


def test_a_reload_does_not_repeat_a_post_that_is_under_way(host, receiver):
    released = threading.Event()
    receiver.answer = lambda event: released.wait() and 200
    alpha = host(webhook(receiver))
    alpha.publish("web", alarm(1))
    eventually(lambda: receiver.posts)
    alpha.configure(webhook(receiver, 'events = ["alarm"]'))
    alpha.publish("web", alarm(2))
    eventually(lambda: alpha.output("webhook").waiting == 2)
    released.set()
    alpha.close()
    assert [event["id"] for event in receiver.taken] == [alarm(1)["id"], alarm(2)["id"]]


def test_a_receiver_that_hangs_holds_up_neither_the_publisher_nor_other_outputs(host):
    with socket.create_server(("127.0.0.1", 0)) as mute:
        url = f"http://127.0.0.1:{mute.getsockname()[1]}"
        alpha = host(f'{JSONL}[webhook]\nurl = "{url}"\nsecret_file = "secret"')
        alpha.publish("web", alarm(0))
        with mute.accept()[0]:
            for number in range(1, 1000):
                alpha.publish("web", alarm(number))
            eventually(lambda: alpha.output("jsonl").delivered == 1000)
            # The first post has not even timed out yet.
            assert (alpha.notices, alpha.output("webhook").waiting) == ([], 1000)
            mute.close()
        alpha.close()
