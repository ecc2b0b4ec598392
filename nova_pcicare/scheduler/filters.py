"""The name by which ``[filter_scheduler] available_filters`` finds our filter."""

from nova_pcicare.images.filter import CompatImagePropertiesFilter

__all__ = ["CompatImagePropertiesFilter"]
