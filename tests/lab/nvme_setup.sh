#!/bin/sh
# Runs in the guest: starts nvme_service.py as an unprivileged user who reaches root
# only through the sudoers line that we ship.
# Usage: nvme_setup.sh CHECKOUT SITE_PACKAGES
set -eu

# Nova's user may not be allowed into the directories above these.
mkdir -p /opt/checkout /opt/packages
mount --bind "$1" /opt/checkout
mount --bind "$2" /opt/packages

script() {
    cat > "/usr/bin/$1" <<END
#!/usr/bin/python3 -IS
import sys
sys.path += ["/opt/checkout", "/opt/packages"]
from $2 import $3
$3()
END
    chmod 755 "/usr/bin/$1"
}
script privsep-helper oslo_privsep.daemon helper_main
script nvme-service tests.lab.nvme_service main

install -m 440 /opt/checkout/etc/sudoers.d/nova-pcicare /etc/sudoers.d/

getent passwd nova || useradd --system --no-log-init --user-group nova
install -d -m 700 -o nova /var/lib/nova
mkfifo -m 666 /var/lib/nova/requests /var/lib/nova/replies
setsid setpriv --reuid nova --regid nova --clear-groups nvme-service \
    > /run/nvme-service.log 2>&1 &
modprobe -a crc32c_generic ext4 dm-mod raid1 vfio-pci vfio_iommu_type1 virtio_net
