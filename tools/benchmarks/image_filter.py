"""CompatImagePropertiesFilter against nova's filter, over 10,000 hosts."""

import statistics
import time
import uuid

from nova import objects
from nova.scheduler import host_manager
from nova.scheduler.filters import image_props_filter

from nova_pcicare.scheduler import filters

HOSTS = 10_000
ROUNDS = 21
TARGET = 1.1
KVM_ONLY = [["i686", "kvm", "hvm"], ["x86_64", "kvm", "hvm"]]
KVM_AND_QEMU = [[a, t, "hvm"] for a in ("i686", "x86_64") for t in ("qemu", "kvm")]
# With every qemu-system package installed.
MANY = [[a, "qemu", "hvm"] for a in objects.fields.Architecture.ALL] + KVM_ONLY
CASES = [
    ("no property, kvm hosts", {}, KVM_ONLY),
    ("kvm image, kvm hosts", {"hypervisor_type": "kvm"}, KVM_ONLY),
    ("qemu image, kvm hosts", {"hypervisor_type": "QEMU"}, KVM_ONLY),
    ("qemu image, kvm and qemu hosts", {"hypervisor_type": "QEMU"}, KVM_AND_QEMU),
    ("qemu image, all-architecture hosts", {"hypervisor_type": "QEMU"}, MANY),
]


def make_hosts(supported):
    cell = str(uuid.uuid4())
    hosts = [host_manager.HostState(f"h{n}", f"h{n}", cell) for n in range(HOSTS)]
    for host in hosts:
        host.supported_instances = [list(entry) for entry in supported]
        host.hypervisor_version = 8002000
    return hosts


def cpu_seconds(host_filter, hosts, spec):
    started = time.process_time()
    list(host_filter.filter_all(hosts, spec))
    return time.process_time() - started


def main():
    objects.register_all()
    pair = (
        image_props_filter.ImagePropertiesFilter(),
        filters.CompatImagePropertiesFilter(),
    )
    print(f"Median CPU time of {ROUNDS} interleaved rounds; target {TARGET} x stock")
    for name, properties, supported in CASES:
        hosts = make_hosts(supported)
        image = objects.ImageMeta.from_dict({"properties": properties})
        spec = objects.RequestSpec(image=image)
        rounds = [[cpu_seconds(f, hosts, spec) for f in pair] for _ in range(ROUNDS)]
        stock, ours = map(statistics.median, zip(*rounds))
        verdict = "met" if ours / stock <= TARGET else "MISSED"
        print(
            f"{name:36} stock {stock * 1000:5.1f} ms, ours {ours * 1000:5.1f} ms, "
            f"{ours / stock:.2f} x: {verdict}"
        )


if __name__ == "__main__":
    main()
