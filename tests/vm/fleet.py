"""Daemons that share a place in the store of tests/vm/store.py."""

import contextlib
import os
import secrets

from tests.vm.callers import PORT, Host, loopback_certificate
from tests.vm.cloche import Vm, wait_for
from tests.vm.store import CREDENTIALS, Objects, Proxy

MIB = 1 << 20

# A request to the store is given up soon.
IMPATIENT = "--store-timeout=1"


class Member(Host):
    """It reaches the store through `proxy`, and has an `id` once it has started."""

    def __init__(self, directory, objects, *arguments, **settings):
        directory.mkdir()
        self.name = directory.name
        store = "--store", objects.url, "--host-name", self.name
        super().__init__(directory, *store, *arguments, **settings)
        self.proxy = Proxy()

    @property
    def environment(self):
        return {**os.environ, **CREDENTIALS, "AWS_ENDPOINT_URL": self.proxy.url}

    def start(self, **options):
        super().start(env=self.environment, **options)
        [self.id] = (host["id"] for host in self.list("hosts") if host["name"] == self.name)
        return self

    def publish(self, snapshot):
        return self.request("POST", f"/v1/snapshots/{snapshot['id']}/publish").expect(200)

    def collect(self):
        return self.request("POST", "/v1/storage/collect").expect(200)

    def metric(self, name):
        text = self.request("GET", "/metrics").expect(200).decode()
        return float(text.partition(f"\ncloche_{name} ")[2].split()[0])

    def has(self, vm):
        return vm.id in [each["id"] for each in self.list()]

    def find(self, vm):
        """The VM as it is here."""
        return Vm(self, self.request("GET", vm.route).expect(200))


def fill(vm, mib, path="/noise"):
    """Writes bytes that do not compress, and returns their sum."""
    vm.run(f"head -c {mib * MIB} /dev/urandom | dd of={path} bs=1M 2>/dev/null && sync")
    return sum_of(vm, path)


def sum_of(vm, path="/noise"):
    """Of what the disk has, whatever the guest has cached."""
    return vm.run(f"sync; echo 3 2>/dev/null >/proc/sys/vm/drop_caches; md5sum {path}")


def move(vm, to):
    """Returns the VM on that host."""
    assert vm.request("POST", "/move", {"to": to.name}).expect(200)["host"] == to.name
    return to.find(vm)


class Fleet(contextlib.ExitStack):
    """All its hosts have one `certificate`."""

    def __init__(self, directory):
        super().__init__()
        self.directory = directory
        self.objects = Objects(secrets.token_hex(8))
        self.certificate = loopback_certificate(directory)
        self.hosts = []

    def prepare(self, *arguments, name=None, **settings):
        """A host that is yet to start. Takes the arguments of a Daemon."""
        number = len(self.hosts)
        settings = {"port": PORT + number, "certificate": self.certificate, **settings}
        host = Member(
            self.directory / (name or f"host-{number}"), self.objects, *arguments, **settings
        )
        self.hosts.append(host)
        self.callback(host.proxy.close)
        self.callback(host.stop)
        return host

    def add(self, *arguments, **settings):
        """Returns it once the others have heard of it."""
        new = self.prepare(*arguments, **settings).start()
        for host in self.hosts:
            if host.process:
                wait_for(lambda host=host: new.id in str(host.list("hosts")), "the news")
        return new
