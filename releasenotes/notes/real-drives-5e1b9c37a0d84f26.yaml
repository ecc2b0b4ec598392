---
features:
  - |
    ``[pcicare] nvme_other_ports_unused`` lets the ``nvme`` cleaner erase a
    dual-port drive whose namespaces are also attached to its second port.
upgrade:
  - |
    ``format-crypto`` is now certified as ``clear`` on drives that do not declare
    OCP's Datacenter NVMe SSD Specification, unless ``nvme_minimum_level`` is
    ``purge``. Set ``nvme_crypto_format_level = purge`` for the old behaviour, or
    ``ocp`` to accept a purge only from such drives.
  - |
    A drive with a namespace on another controller that may be in use is now
    quarantined with the reason. It used to wait for ever.
fixes:
  - |
    A drive that cannot create a namespace of its factory size, such as Intel's
    P4510, gets one that is at most 1% smaller. It used to be left with none.
  - |
    A namespace that a tenant attached to an unconnected port or an offline virtual
    function is taken back.
  - |
    NVMe 1.0 drives are no longer sent Identify commands that they do not have.
  - |
    A refused filler namespace no longer prevents a sanitize, and an
    over-provisioned drive keeps its namespaces.
  - |
    On Intel drives, ``write-zeroes`` no longer lets the kernel send a discard.
  - |
    A refused erase method and a zoned namespace are reported with what to do.
