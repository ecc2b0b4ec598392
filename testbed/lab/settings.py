"""The configuration of each OpenStack service, as {section: {option: value}}."""

from collections.abc import Mapping

from testbed.lab import layout
from testbed.lab.layout import STATE, VENV

Settings = Mapping[str, Mapping[str, object]]

SERVICE_USER = {
    "auth_type": "password",
    "auth_url": layout.URLS["identity"],
    "username": "service",
    "password": layout.PASSWORD,
    "project_name": "admin",
    "user_domain_id": "default",
    "project_domain_id": "default",
}


def merge(*layers: Settings) -> Settings:
    merged: dict[str, dict[str, object]] = {}
    for layer in layers:
        for section, options in layer.items():
            merged.setdefault(section, {}).update(options)
    return merged


def render(settings: Settings) -> str:
    """A list stands for an option that is given several times."""
    lines = []
    for section, options in settings.items():
        lines.append(f"[{section}]")
        for name, value in options.items():
            values = value if isinstance(value, list) else [value]
            lines += [f"{name} = {each}" for each in values]
    return "\n".join(lines) + "\n"


def parse(text: str) -> Settings:
    parsed: dict[str, dict[str, list[str]]] = {}
    for line in text.splitlines():
        if line.startswith("["):
            section = parsed.setdefault(line.strip("[]"), {})
        else:
            name, _, value = line.partition(" = ")
            section.setdefault(name, []).append(value)
    return parsed


def _api(database: str, section: str = "database") -> Settings:
    return {
        section: {"connection": layout.database_url(database)},
        "keystone_authtoken": {**SERVICE_USER, "service_token_roles_required": True},
        "oslo_concurrency": {"lock_path": STATE / "locks"},
    }


MESSAGING: Settings = {
    "DEFAULT": {"transport_url": layout.TRANSPORT_URL, "rpc_response_timeout": 180},
    # An emulated node that is busy misses heartbeats.
    "oslo_messaging_rabbit": {"heartbeat_timeout_threshold": 0},
}

KEYSTONE: Settings = {
    "database": {"connection": layout.database_url("keystone")},
    "cache": {"enabled": True, "backend": "oslo_cache.dict"},
    "identity": {"password_hash_rounds": 4},
    "token": {"expiration": 86400},
    "fernet_tokens": {"key_repository": STATE / "keys"},
    "fernet_receipts": {"key_repository": STATE / "keys"},
    "credential": {"key_repository": STATE / "keys"},
}

GLANCE = merge(
    _api("glance"),
    {
        "DEFAULT": {"enabled_backends": "files:file"},
        "glance_store": {"default_backend": "files"},
        "files": {"filesystem_store_datadir": STATE / "images"},
        "os_glance_staging_store": {"filesystem_store_datadir": STATE / "staging"},
        "os_glance_tasks_store": {"filesystem_store_datadir": STATE / "tasks"},
        "image_format": {"require_image_format_match": False},
        "paste_deploy": {
            "flavor": "keystone",
            "config_file": VENV / "etc/glance/glance-api-paste.ini",
        },
    },
)

NEUTRON = merge(
    _api("neutron"),
    MESSAGING,
    {
        "DEFAULT": {
            "core_plugin": "ml2",
            "rpc_workers": 0,
            "state_path": STATE,
            "api_paste_config": VENV / "etc/neutron/api-paste.ini",
        },
    },
)

PLACEMENT = _api("placement", "placement_database")

NOVA_EVERYWHERE = merge(
    MESSAGING,
    {
        "DEFAULT": {"service_down_time": 600, "report_interval": 60},
        "placement": SERVICE_USER,
        "neutron": SERVICE_USER,
        "service_user": {**SERVICE_USER, "send_service_user_token": True},
        "filter_scheduler": {"pci_in_placement": True},
        "oslo_messaging_notifications": {"driver": ["messagingv2"]},
        "notifications": {"notification_format": "versioned"},
    },
)

NOVA_CONTROLLER = merge(
    NOVA_EVERYWHERE,
    _api("nova_cell1"),
    {
        "DEFAULT": {
            "my_ip": layout.CONTROLLER_IP,
            "state_path": STATE,
            "allow_resize_to_same_host": True,
        },
        "api_database": {"connection": layout.database_url("nova_api")},
        "wsgi": {"api_paste_config": VENV / "etc/nova/api-paste.ini"},
        # So that the conductor has notifications to send.
        "notifications": {"notify_on_state_change": "vm_state"},
        "conductor": {"workers": 1},
        "scheduler": {"workers": 1},
        # So that the node is tried before the second host, even after failed builds.
        "filter_scheduler": {"weight_classes": "nova.scheduler.weights.ram.RAMWeigher"},
    },
)

NOVA_COMPUTE = merge(
    NOVA_EVERYWHERE,
    {
        "DEFAULT": {
            # A node has one core, and tempest keeps many servers at once.
            "cpu_allocation_ratio": 32,
            "compute_driver": "libvirt.LibvirtDriver",
            "state_path": "/var/lib/nova",
            "rootwrap_config": "/etc/nova/rootwrap.conf",
            # nova.service logs when start-up is over. Full debug is too slow.
            "default_log_levels": "nova.service=DEBUG,nova_pcicare=DEBUG",
        },
        "oslo_concurrency": {"lock_path": "/var/lib/nova/locks"},
        "libvirt": {"virt_type": "qemu", "cpu_mode": "none"},
        "vnc": {"enabled": False},
        "pci": {"report_in_placement": True},
    },
)

# No more than docs/operate/tempest.md asks for, and a log.
TEMPEST: Settings = {
    "DEFAULT": {"log_file": "tempest.log"},
    "auth": {
        "admin_username": "admin",
        "admin_password": layout.PASSWORD,
        "admin_project_name": "admin",
        "admin_domain_name": "Default",
    },
    "identity": {"uri_v3": layout.URLS["identity"]},
    "oslo_concurrency": {"lock_path": "locks"},
}
