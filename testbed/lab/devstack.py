"""Switches the plugin on with the settings that its devstack plugin writes."""

import functools
import os
from pathlib import Path
import subprocess
import tempfile

from testbed.lab import layout, settings

#: What devstack has written by then, of the options that the plugin edits.
_BEFORE: settings.Settings = {
    "oslo_messaging_notifications": {"driver": "messagingv2"},
    "filter_scheduler": {
        "enabled_filters": "ComputeFilter,ImagePropertiesFilter,PciPassthroughFilter,"
        "ServerGroupAffinityFilter,ServerGroupAntiAffinityFilter"
    },
}


@functools.cache
def plugin_settings() -> settings.Settings:
    """As in devstack, the controller and nova-compute get the same."""
    with tempfile.TemporaryDirectory() as directory:
        conf = Path(directory, "nova.conf")
        conf.write_text(settings.render(_BEFORE))
        stand_ins = layout.CHECKOUT / "testbed/devstack_stand_ins.sh"
        subprocess.run(
            ["bash", stand_ins, "stack", "post-config"],
            env=os.environ | {"NOVA_CONF_DIR": directory, "DATA_DIR": "/var/lib/nova"},
            check=True,
            capture_output=True,
        )
        files = [conf, *Path(directory).glob("nova.conf.d/*.conf")]
        lines = [line for file in files for line in file.read_text().splitlines()]
        return settings.parse("\n".join(filter(None, lines)))
