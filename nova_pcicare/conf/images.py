"""Options for CompatImagePropertiesFilter."""

from oslo_config import cfg

OPTS: list[cfg.Opt] = [
    cfg.BoolOpt(
        "allow_kvm_images_on_qemu",
        default=False,
        help="Let CompatImagePropertiesFilter place an image that asks for kvm on a "
        "host that only emulates. Its guest then runs many times slower. Read by "
        "nova-scheduler.",
    ),
]
