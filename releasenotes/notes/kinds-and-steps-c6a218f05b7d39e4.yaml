---
features:
  - |
    ``[pcicare] kinds`` gives devices their own cleaners, methods, level,
    verification and limits, by resource class or by vendor and product. The options
    in ``[pcicare]`` are the defaults.
  - |
    ``steps_before_clean`` and ``steps_after_clean`` run programs or other cleaners
    around a device's cleaner. Certificates gain ``steps``, ``kind`` and
    ``resource_class``.
  - |
    For cleaners, ``Device`` gains ``resource_class``, and ``Report`` gains
    ``baseline`` and ``health``. Existing cleaners run unchanged.
