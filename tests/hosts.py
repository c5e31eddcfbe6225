"""Simulated hosts, each with separate network, UTS and mount namespaces. Needs root and iproute2.

They are attached to a bridge in a further namespace, so the machine's own network is never modified.
"""

import os
import shlex
import subprocess
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil

BRIDGE_ADDRESS = "10.77.0.254"
TCP_ENV = {"UCX_TLS": "tcp,self", "UCX_NET_DEVICES": "eth0", "FI_PROVIDER": "tcp", "FI_TCP_IFACE": "eth0"}


def _create_namespaces(*namespaces, setup="true"):
    """Start a process that keeps the new `namespaces` alive until its stdin is closed."""
    command = ["unshare", *namespaces, "sh", "-ec", f"{setup}; ip link set lo up; echo ready; exec cat"]
    holder = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)
    assert holder.stdout.readline() == "ready\n", "network namespaces need root"
    return holder


def build_nsenter_command(holder):
    return ["nsenter", "--target", str(holder.pid), "--net"]


def _run_ip(holder, *commands):
    for command in commands:
        subprocess.run([*build_nsenter_command(holder), "ip", *command.split()], check=True)


class Network:
    def __init__(self, directory):
        self.hub, self.hosts, self.launcher = _create_namespaces("--net"), {}, Path(directory, "enter-host")
        _run_ip(self.hub, "link add hub type bridge", f"address add {BRIDGE_ADDRESS}/24 dev hub", "link set hub up")

    def add_host(self, number):
        setup, address = f"hostname host{number}; mount -t tmpfs tmpfs /dev/shm", f"10.77.0.{number}"
        host = self.hosts[address] = _create_namespaces("--net", "--uts", "--ipc", "--mount", setup=setup)
        _run_ip(self.hub, f"link add port{number} type veth peer name eth0 netns {host.pid}")
        _run_ip(self.hub, f"link set port{number} master hub up")
        _run_ip(host, f"address add {address}/24 dev eth0", "link set eth0 up")
        subprocess.run([*build_nsenter_command(host), "--mount", "mount", "-t", "sysfs", "sysfs", "/sys"], check=True)
        # mpirun calls this as it would ssh: -x, the host, and a command for its shell.
        entries = "".join(f"{address}) pid={host.pid};; " for address, host in self.hosts.items())
        enter = 'exec nsenter --target $pid --net --uts --ipc --mount sh -c "$*"'
        self.launcher.write_text(f'#!/bin/sh\ncase "$2" in {entries}esac\nshift 2\n{enter}\n')
        self.launcher.chmod(0o755)

    def start(self, mpirun, command, hosts=None, **options):
        """Start `command` with one rank on each of `hosts` (default: all)."""
        addresses = list(hosts or self.hosts)
        launcher = shlex.quote(str(self.launcher))
        flags = f"-launcher ssh -launcher-exec {launcher} -localhost {BRIDGE_ADDRESS} -n {len(addresses)}"
        full_command = [
            *build_nsenter_command(self.hub),
            mpirun,
            *shlex.split(flags),
            "-hosts",
            ",".join(addresses),
            *map(str, command),
        ]
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "stdin": subprocess.DEVNULL}
        return subprocess.Popen(full_command, text=True, env=os.environ | TCP_ENV, **pipes, **options)

    def count_received_bytes(self, address):
        lines = Path(f"/proc/{self.hosts[address].pid}/net/dev").read_text().splitlines()
        return next(int(line.split()[1]) for line in lines if "eth0" in line)

    def kill_host(self, address, job):
        """Kill the processes of `job` on the host at `address`, and then disconnect that host."""
        host = self.hosts.pop(address)
        namespace = os.readlink(f"/proc/{host.pid}/ns/net")
        for process in psutil.Process(job.pid).children(recursive=True):
            with suppress(psutil.Error, OSError):
                if os.readlink(f"/proc/{process.pid}/ns/net") == namespace:
                    process.kill()
        host.communicate()


@contextmanager
def network(count, directory):
    cluster = Network(directory)
    try:
        for number in range(1, count + 1):
            cluster.add_host(number)
        yield cluster
    finally:
        for holder in (*cluster.hosts.values(), cluster.hub):
            holder.communicate()
