"""Checks that the scheduler uses our image filter."""

import nova.conf

from nova_pcicare.findings import Findings, failure, skipped, warning

CONF = nova.conf.CONF

_FILTER = "CompatImagePropertiesFilter"
_FILTER_PATH = f"nova_pcicare.scheduler.filters.{_FILTER}"


def image_filter() -> Findings:
    enabled = CONF.filter_scheduler.enabled_filters
    if not CONF.api_database.connection:
        yield skipped("this configuration has no API database connection")
    elif _FILTER not in enabled:
        if "ImagePropertiesFilter" in enabled:
            yield warning(
                "Images tagged qemu find no kvm host. In [filter_scheduler] "
                f"enabled_filters, replace ImagePropertiesFilter with {_FILTER}."
            )
    else:
        if "ImagePropertiesFilter" in enabled:
            yield failure(
                f"The stock filter still refuses what {_FILTER} lets through. Remove "
                "ImagePropertiesFilter from [filter_scheduler] enabled_filters."
            )
        available = CONF.filter_scheduler.available_filters
        for path in (_FILTER_PATH, "nova.scheduler.filters.all_filters"):
            if path not in available:
                yield failure(f"Add [filter_scheduler] available_filters = {path}.")
