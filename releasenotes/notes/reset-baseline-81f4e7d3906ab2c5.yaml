---
features:
  - |
    The ``reset`` cleaner compares a card's IDs, revision, vital product data and
    option ROM with its baseline, and quarantines it if they changed.
    ``[pcicare] reset_checks`` chooses among them.
upgrade:
  - |
    Existing cards gain a baseline on trust at their next clean. After you update or
    replace a card, run ``nova-pcicare device relearn``.
