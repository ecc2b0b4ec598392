---
features:
  - |
    An NVMe drive's certificate has ``health``: its SMART counters before and after
    the tenancy, and how much the server wrote and read.
upgrade:
  - |
    A drive is now quarantined after its erase if it has used over 100% of its rated
    endurance, has under 10% of its spare flash, or has had over 10 media errors
    since its last clean. ``nvme_max_wear_percent``, ``nvme_min_spare_percent`` and
    ``nvme_max_new_media_errors`` set the limits. Check your drives' wear before you
    upgrade.
  - |
    A new drive whose size differs from the last one in its slot, or from the others
    of its resource class, is quarantined until it is released.
    ``expected_capacity_gb`` sets the size instead.
