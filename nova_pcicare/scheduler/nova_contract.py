"""The nova names that the filter relies on."""

NOVA_NAMES = (
    "nova.scheduler.filters.image_props_filter:ImagePropertiesFilter.filter_all",
    "nova.scheduler.filters.image_props_filter:ImagePropertiesFilter.host_passes",
    "nova.objects.image_meta:ImageMetaProps.img_hv_type",
)
