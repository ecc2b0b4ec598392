---
features:
  - |
    ``nova-pcicare audit`` says what became of a server's, a project's or a
    drive's data, across the fleet. ``audit collect`` keeps every host's records
    in one archive. See ``docs/operate/audit.md``.
  - |
    Certificates have an ID, an Ed25519 signature, and the fields that NIST SP
    800-88 asks for. ``certificate verify`` checks one, and ``device certificate
    --html`` prints it as a page. The new options are
    ``certificate_responsible``, ``certificate_location`` and
    ``certificate_property_numbers``.
  - |
    Holds, trusts, quarantines, give-backs, departures and retirements send
    notifications. The payload version is now 1.1.
upgrade:
  - |
    Tenants now see ``device_erased``, ``device_reset`` and ``device_data_left``
    in ``openstack server event list``. Set ``[pcicare] server_events = false``
    to keep these out.
  - |
    Nova-compute creates a signing key, ``<state_dir>/<host>.key``. Earlier
    certificates stay readable, and are marked unsigned.
  - |
    ``cryptography`` and ``Jinja2`` are required. Nova needs both already.
