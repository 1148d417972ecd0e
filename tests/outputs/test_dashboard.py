"""The Grafana dashboard's queries, as a real Prometheus answers them from real metrics."""

import dataclasses
import itertools
import json
import re
from contextlib import ExitStack
from pathlib import Path
from string import Template

import pytest
from guests import eventually

from outputs import servers
from outputs.hosts import Host, alarm, guest_with_disks, vault
from underwatch._eval.outputs.servers import free_port
from underwatch._outputs import GuestStatus

DASHBOARD = json.loads((Path(__file__).parents[2] / "packaging/grafana-dashboard.json").read_text())
PANELS = [it for it in DASHBOARD["panels"] if it["type"] != "row"]
TARGETS = [target for panel in PANELS for target in panel["targets"]]
VARIABLES = {it["name"]: it for it in DASHBOARD["templating"]["list"]}


@pytest.fixture(scope="module")
def prometheus(tmp_path_factory):
    """It scrapes a host whose guest `db` has something for every panel to show."""
    folder, port = tmp_path_factory.mktemp("dashboard"), free_port()
    with ExitStack() as cleanup:
        cleanup.callback((host := Host(folder / "host", "alpha")).close)
        host.configure(f'metrics.port = {port}\njsonl.path = "events"')
        db = dataclasses.replace(guest_with_disks("db"), stages=(30, 1), waiting=["1-85-1"])
        host.guests = [db, GuestStatus("web", "lost")]
        host.publish("db", alarm())
        host.publish("db", vault(lost=1))
        cleanup.callback((server := servers.Prometheus(folder / "prometheus", port)).kill)
        server.start()
        eventually(lambda: server.query("rate(underwatch_alarms_total[1m])"), 60)
        yield server


def ask(prometheus, expression, **variables):
    """Fills in the variables as Grafana does, and fails on one that it would not know."""
    built_in = {"__range": "3600s", "__range_s": "3600", "__rate_interval": "1m"}
    chosen = {"instance": prometheus.target, "guest": "db", **variables}
    assert chosen.keys() <= VARIABLES.keys()
    return prometheus.query(Template(expression).substitute(built_in | chosen))


def test_each_query_names_metrics_and_labels_that_exist(prometheus):
    for target in TARGETS:
        expression = target["expr"]
        names = re.findall(r"\b(?:underwatch_\w+|process_\w+|up)\b", expression)
        series = [prometheus.query(name) for name in names]
        assert series and all(series), expression
        known = {label for found in series for labels, _ in found for label in labels}
        lists = re.findall(r"\b(?:by|on|group_left) \((.*?)\)", expression)
        named = re.findall(r'(\w+)(?:=~?|!=)"', expression) + re.findall(r"\w+", " ".join(lists))
        assert set(named) <= known, expression
        legend = set(re.findall(r"{{(\w+)}}", target.get("legendFormat", "")))
        answer = ask(prometheus, expression)
        assert answer and all(legend <= labels.keys() for labels, _ in answer), expression


def test_each_query_obeys_the_filters(prometheus):
    for expression in (it["expr"] for it in TARGETS):
        assert not ask(prometheus, expression, instance="other"), expression
        names = re.findall(r"underwatch_\w+", expression)
        if any("guest" in prometheus.query(name)[0][0] for name in names):
            assert not ask(prometheus, expression, guest="other"), expression


def test_the_filters_offer_each_host_and_guest(prometheus):
    for name, expected in {"instance": {prometheus.target}, "guest": {"db", "web"}}.items():
        selector, label = re.fullmatch(
            r"label_values\((.*), (\w+)\)", VARIABLES[name]["query"]
        ).groups()
        assert {labels[label] for labels, _ in ask(prometheus, selector)} == expected


def test_the_headline_counts_are_right(prometheus):
    counts = {
        it["title"]: ask(prometheus, it["targets"][0]["expr"], guest=VARIABLES["guest"]["allValue"])
        for it in PANELS
        if it["type"] == "stat"
    }
    ones = ("Alarms", "Paused", "Files lost", "Protected", "Unprotected", "Degraded disks")
    expected = {**dict.fromkeys(ones, 1), "Hosts down": 0, "Failed reloads": 0}
    assert counts == {title: [({}, count)] for title, count in expected.items()}


def test_the_panels_use_the_chosen_data_source_and_do_not_overlap():
    assert VARIABLES["datasource"]["type"] == "datasource"
    users = (*PANELS, VARIABLES["instance"], VARIABLES["guest"])
    assert {it["datasource"]["uid"] for it in users} == {"${datasource}"}
    cells = [
        cell
        for at in (it["gridPos"] for it in DASHBOARD["panels"])
        for cell in itertools.product(
            range(at["x"], at["x"] + at["w"]), range(at["y"], at["y"] + at["h"])
        )
    ]
    assert len(cells) == len(set(cells)) and max(cells)[0] < 24
