"""Reading /metrics, as Prometheus does."""

import http.client
from contextlib import closing

from prometheus_client.parser import text_string_to_metric_families


def scrape(port):
    with closing(http.client.HTTPConnection("127.0.0.1", port, timeout=30)) as connection:
        connection.request("GET", "/metrics")
        return connection.getresponse().read().decode()


def samples(page):
    families = text_string_to_metric_families(page)
    return {
        (
            it.name.removeprefix("underwatch_"),
            *(it.labels[key] for key in sorted(it.labels)),
        ): it.value
        for family in families
        for it in family.samples
    }
