"""What an alarm's family had open, from the guest to the incident's page."""

import json
import re

from recovery.attacks import SCRAMBLE, protect, with_scrambler


def test_an_incident_keeps_its_familys_sockets_and_files(underwatch, shared_guest, tmp_path):
    guest = shared_guest(files=with_scrambler(), documents=150)
    guest.restore_documents()
    guest.run("sync")
    vault = tmp_path / "vault"
    monitor = protect(underwatch, guest, "--on-alarm", "kill", "--vault", vault)
    opened = "exec 8<>/dev/udp/127.0.0.1/4444 9>'/tmp/<b>key'"
    job = guest.start(f"busybox ip link set lo up; {opened}; exec {SCRAMBLE} --pause 20")
    monitor.expect("alarm", action="kill", pid=job.pid)
    job.wait()
    assert monitor.stop() == 0

    report = underwatch("report", "--vault", vault, "--report", tmp_path / "report")
    assert report.wait() == 1, report.stderr
    incident = json.loads((tmp_path / "report/report.json").read_text())["incident"]
    (socket,) = incident["sockets"]
    assert re.fullmatch(r"127\.0\.0\.1:\d+", socket.pop("local"))
    connection = {"protocol": "udp", "state": "ESTABLISHED", "remote": "127.0.0.1:4444"}
    assert socket == {"pid": job.pid, "fd": 8, **connection}
    key = {"pid": job.pid, "fd": 9, "path": "/tmp/<b>key", "access": "w"}
    assert key in incident["open_files"] and incident["partly_listed"] == []
    page = next((tmp_path / "report").glob("*.html")).read_text()
    assert "127.0.0.1:4444" in page and "/tmp/&lt;b&gt;key" in page
