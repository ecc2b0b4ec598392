"""Runs in the guest: keeps a PCI function open through VFIO, as QEMU would."""

import fcntl
import os
import signal
import struct
import sys

SET_IOMMU, SET_CONTAINER, GET_DEVICE, TYPE1 = 0x3B66, 0x3B68, 0x3B6A, 1

address = sys.argv[1]
number = os.path.basename(os.readlink(f"/sys/bus/pci/devices/{address}/iommu_group"))
container = os.open("/dev/vfio/vfio", os.O_RDWR)
group = os.open(f"/dev/vfio/{number}", os.O_RDWR)
fcntl.ioctl(group, SET_CONTAINER, struct.pack("i", container))
fcntl.ioctl(container, SET_IOMMU, TYPE1)
fcntl.ioctl(group, GET_DEVICE, bytearray(address.encode() + b"\0"))
print("ready", flush=True)
signal.pause()
