---
features:
  - |
    When a server's drive gets another PCI address on its host, nova's claim, the
    allocation and the libvirt domain follow it, and the server starts with its data.
    Such a start used to be refused until the drive was put back.
