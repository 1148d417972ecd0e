"""Real receivers, each on a loopback port and in a folder of its own."""

import json
import os
import socket
import ssl
import subprocess
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

from guests import eventually

from underwatch._lab import apt, cache

# They are unpacked, since installing them would start their services on every address.
_PACKAGES = (
    "libestr0",
    "libfastjson4",
    "librelp0",
    "nats-server",
    "prometheus",
    "rsyslog",
    "rsyslog-openssl",
    "rsyslog-relp",
)


def unpacked() -> Path:
    def build(into):
        for package in apt.Archive("bookworm").unpack(_PACKAGES, dependencies=False):
            subprocess.run(["cp", "-al", f"{package}/files/.", into], check=True)

    return cache.entry("servers", cache.key(_PACKAGES), build)


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def certify(folder):
    """Makes ca, server, client and stranger, each as NAME.pem and NAME.key."""
    signed = "-CA ca.pem -CAkey ca.key -addext basicConstraints=CA:false"
    for name, options in {
        "ca": "-addext keyUsage=keyCertSign",
        "stranger": "",
        "server": f"{signed} -addext subjectAltName=IP:127.0.0.1",
        "client": signed,
    }.items():
        line = (
            "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -noenc -days 2 "
            f"-subj /CN={name} -keyout {name}.key -out {name}.pem {options}"
        )
        subprocess.run(line.split(), cwd=folder, check=True, capture_output=True)


class _Daemon:
    def __init__(self, folder):
        folder.mkdir()
        self.folder, self.port, self.process = folder, free_port(), None

    def _launch(self, arguments, is_ready, **environment):
        with (self.folder / "log").open("w") as log:
            self.process = subprocess.Popen(
                arguments, stdout=log, stderr=log, env={**os.environ, **environment}
            )
        eventually(lambda: self.process.poll() is not None or is_ready())
        assert self.process.poll() is None, self.log

    @property
    def log(self):
        return (self.folder / "log").read_text()

    def kill(self):
        if self.process:
            self.process.kill()
            self.process.wait()


class NatsServer(_Daemon):
    def __init__(self, folder, settings=""):
        super().__init__(folder)
        self.url = f"nats://127.0.0.1:{self.port}"
        (folder / "nats.conf").write_text(
            f'listen: "127.0.0.1:{self.port}"\njetstream {{store_dir: "{folder}"}}\n{settings}'
        )

    def start(self):
        program = unpacked() / "usr/sbin/nats-server"
        self._launch([program, "-c", self.folder / "nats.conf"], lambda: "is ready" in self.log)


class Rsyslog(_Daemon):
    """Writes the fields that it has parsed from each message."""

    def __init__(self, folder, transport, certificates):
        super().__init__(folder)
        place = f'address="127.0.0.1" port="{self.port}"'
        self.address = f"{transport}://127.0.0.1:{self.port}"
        if transport == "unix":
            self.address = str(folder / "socket")
        inputs = {
            "unix": 'module(load="imuxsock" SysSock.Use="off")\n'
            f'input(type="imuxsock" Socket="{self.address}")',
            "udp": f'module(load="imudp")\ninput(type="imudp" {place})',
            "tcp": f'module(load="imtcp")\ninput(type="imtcp" {place})',
            "relp": f'module(load="imrelp")\ninput(type="imrelp" {place})',
            "relps": f'module(load="imrelp" tls.tlslib="openssl")\ninput(type="imrelp" {place} '
            f'tls="on" tls.caCert="{certificates}/ca.pem" tls.myCert="{certificates}/server.pem" '
            f'tls.myPrivKey="{certificates}/server.key" tls.authMode="certvalid")',
            "tls": f'global(DefaultNetstreamDriverCAFile="{certificates}/ca.pem" '
            f'DefaultNetstreamDriverCertFile="{certificates}/server.pem" '
            f'DefaultNetstreamDriverKeyFile="{certificates}/server.key")\n'
            'module(load="imtcp" StreamDriver.Name="ossl" StreamDriver.Mode="1" '
            f'StreamDriver.AuthMode="x509/certvalid")\ninput(type="imtcp" {place})',
        }
        self._transport = transport
        (folder / "rsyslog.conf").write_text(
            f"{inputs[transport]}\n"
            'template(name="fields" type="string" '
            'string="%pri-text% %hostname% %app-name% %msgid% %msg%\\n")\n'
            f'if $app-name != "rsyslogd" then action(type="omfile" file="{folder}/messages" '
            'template="fields")\n'
        )

    def start(self):
        libraries = unpacked() / "usr/lib/x86_64-linux-gnu"
        arguments = [unpacked() / "usr/sbin/rsyslogd", "-n", "-iNONE", f"-M{libraries}/rsyslog/"]
        arguments.append(f"-f{self.folder}/rsyslog.conf")
        self._launch(arguments, self._listens, LD_LIBRARY_PATH=str(libraries))

    def _listens(self):
        if self._transport == "unix":
            return Path(self.address).exists()
        table = Path("/proc/net/udp" if self._transport == "udp" else "/proc/net/tcp").read_text()
        return f"0100007F:{self.port:04X} 00000000:0000" in table

    def messages(self):
        path = self.folder / "messages"
        lines = path.read_text().split("\n")[:-1] if path.exists() else []
        return [(*line.split(" ", 4)[:4], json.loads(line.split(" ", 4)[4])) for line in lines]


class Receiver(HTTPServer):
    """A webhook's other end. `answer` gives the status for an event."""

    def __init__(self, certificates=None):
        super().__init__(("127.0.0.1", 0), _Posts)
        self.posts, self.taken, self.answer = [], [], lambda event: 204
        self.url = f"http{'s' * bool(certificates)}://127.0.0.1:{self.server_port}"
        if certificates:
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            context.load_cert_chain(certificates / "server.pem", certificates / "server.key")
            self.socket = context.wrap_socket(self.socket, server_side=True)
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()

    def kill(self):
        self.shutdown()
        self.server_close()


class _Posts(BaseHTTPRequestHandler):
    def do_POST(self):
        body = self.rfile.read(int(self.headers["content-length"]))
        self.server.posts.append((self.path, dict(self.headers), body))
        if (status := self.server.answer(json.loads(body))) < 300:
            self.server.taken.append(json.loads(body))
        self.send_response(status)
        self.send_header("Location", "/elsewhere")
        self.end_headers()

    def log_message(self, *_):
        pass
