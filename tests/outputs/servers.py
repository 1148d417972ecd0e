"""Real receivers, each on a loopback port and in a folder of its own."""

import http.client
import json
import ssl
import subprocess
from contextlib import closing
from pathlib import Path
from urllib.parse import urlencode

from underwatch._eval.outputs import servers

_PACKAGES = (
    "libestr0",
    "libfastjson4",
    "librelp0",
    "prometheus",
    "rsyslog",
    "rsyslog-openssl",
    "rsyslog-relp",
)
_SYSLOG_NG = ("libivykis0", "libjson-c5", "libnet1", "libpcre3", "libwrap0", "syslog-ng-core")


def unpacked() -> Path:
    return servers.unpacked(_PACKAGES)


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


class _SyslogServer(servers.ServerProcess):
    """Writes the fields that it has parsed from each message to the file `messages`."""

    def __init__(self, folder, transport):
        super().__init__(folder)
        self._transport, self.address = transport, f"{transport}://127.0.0.1:{self.port}"
        if transport == "unix":
            self.address = str(folder / "socket")

    def _listens(self):
        if self._transport == "unix":
            return Path(self.address).exists()
        table = Path("/proc/net/udp" if self._transport == "udp" else "/proc/net/tcp").read_text()
        return f"0100007F:{self.port:04X} 00000000:0000" in table

    def messages(self):
        path = self.folder / "messages"
        lines = path.read_text().split("\n")[:-1] if path.exists() else []
        return [(*line.split(" ", 4)[:4], json.loads(line.split(" ", 4)[4])) for line in lines]


class Rsyslog(_SyslogServer):
    """Without `counts_octets` it knows only newlines, as many other receivers do."""

    def __init__(self, folder, transport, certificates, counts_octets=True):
        super().__init__(folder, transport)
        address = f'address="127.0.0.1" port="{self.port}"'
        if not counts_octets:
            address += ' SupportOctetCountedFraming="off"'
        inputs = {
            "unix": 'module(load="imuxsock" SysSock.Use="off")\n'
            f'input(type="imuxsock" Socket="{self.address}")',
            "udp": f'module(load="imudp")\ninput(type="imudp" {address})',
            "tcp": f'module(load="imtcp")\ninput(type="imtcp" {address})',
            "relp": f'module(load="imrelp")\ninput(type="imrelp" {address})',
            "relps": f'module(load="imrelp" tls.tlslib="openssl")\ninput(type="imrelp" {address} '
            f'tls="on" tls.caCert="{certificates}/ca.pem" tls.myCert="{certificates}/server.pem" '
            f'tls.myPrivKey="{certificates}/server.key" tls.authMode="certvalid")',
            "tls": f'global(DefaultNetstreamDriverCAFile="{certificates}/ca.pem" '
            f'DefaultNetstreamDriverCertFile="{certificates}/server.pem" '
            f'DefaultNetstreamDriverKeyFile="{certificates}/server.key")\n'
            'module(load="imtcp" StreamDriver.Name="ossl" StreamDriver.Mode="1" '
            f'StreamDriver.AuthMode="x509/certvalid")\ninput(type="imtcp" {address})',
        }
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


class SyslogNg(_SyslogServer):
    """Its source `syslog` takes only counted octets, and its source `network` only newlines."""

    def __init__(self, folder, source):
        super().__init__(folder, "tcp")
        fields = "${FACILITY}.${LEVEL} ${HOST} ${PROGRAM} ${MSGID} ${MSG}"
        (folder / "syslog-ng.conf").write_text(
            "@version: 3.38\noptions { keep-hostname(yes); use-dns(no); };\n"
            f'log {{ source {{ {source}(ip("127.0.0.1") port({self.port}) transport("tcp") '
            "flags(syslog-protocol)); };\n"
            f'destination {{ file("{folder}/messages" template("{fields}\\n")); }}; }};\n'
        )

    def start(self):
        root, folder = servers.unpacked(_SYSLOG_NG), self.folder
        (modules,) = root.glob("usr/lib/syslog-ng/3.*")
        arguments = [root / "usr/sbin/syslog-ng", "-F", "--no-caps", f"--module-path={modules}"]
        arguments += ["-f", folder / "syslog-ng.conf", "-R", folder / "persist"]
        arguments += ["-p", folder / "pid", "-c", folder / "control"]
        libraries = ("usr/lib/syslog-ng", "usr/lib/x86_64-linux-gnu", "lib/x86_64-linux-gnu")
        path = ":".join(str(root / it) for it in libraries)
        self._launch(arguments, self._listens, LD_LIBRARY_PATH=path)


class Prometheus(servers.ServerProcess):
    """Scrapes one port of this machine several times a second."""

    def __init__(self, folder, target_port):
        super().__init__(folder)
        self.target = f"127.0.0.1:{target_port}"
        job = {"job_name": "underwatch", "static_configs": [{"targets": [self.target]}]}
        settings = {"global": {"scrape_interval": "500ms"}, "scrape_configs": [job]}
        (folder / "prometheus.yml").write_text(json.dumps(settings))

    def start(self):
        arguments = [
            unpacked() / "usr/bin/prometheus",
            f"--config.file={self.folder}/prometheus.yml",
            f"--storage.tsdb.path={self.folder}/data",
            f"--web.listen-address=127.0.0.1:{self.port}",
        ]
        self._launch(arguments, lambda: "Server is ready" in self.log)

    def query(self, expression):
        """The labels and the value of each series that an expression gives now."""
        with closing(http.client.HTTPConnection("127.0.0.1", self.port, timeout=30)) as connection:
            connection.request("GET", f"/api/v1/query?{urlencode({'query': expression})}")
            answer = json.load(connection.getresponse())
        assert answer["status"] == "success", (expression, answer)
        return [(it["metric"], float(it["value"][1])) for it in answer["data"]["result"]]


class Receiver(servers.Receiver):
    """It keeps what it is sent. `answer` gives the status for an event."""

    def __init__(self, certificates=None):
        self.posts, self.taken, self.answer = [], [], lambda event: 204
        self._certificates = certificates
        super().__init__()
        if certificates:
            self.url = self.url.replace("http", "https")

    def server_activate(self):
        super().server_activate()
        if folder := self._certificates:
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            context.load_cert_chain(folder / "server.pem", folder / "server.key")
            self.socket = context.wrap_socket(self.socket, server_side=True)

    def respond(self, request, body):
        self.posts.append((request.path, dict(request.headers), body))
        if (status := self.answer(json.loads(body))) < 300:
            self.taken.append(json.loads(body))
        request.send_response(status)
        request.send_header("Location", "/elsewhere")
