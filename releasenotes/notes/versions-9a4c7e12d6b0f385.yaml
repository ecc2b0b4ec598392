---
features:
  - |
    Builds have versions that rise, beginning with 0.3.0. The two earlier releases both
    called themselves 0.1.0; the manual calls them 0.1.0 and 0.2.0.
  - |
    The package also installs ``nova_pcicare.start``, for Pythons that no longer run the
    import lines of a ``.pth`` file.
upgrade:
  - |
    The entry-point group for compute drivers is ``nova_pcicare.drivers`` again, as in
    0.1.0. If a package of yours registers a driver under 0.2.0's
    ``nova_pcicare.services.drivers``, rename the group there.
