---
features:
  - |
    ``nova-pcicare device qualify`` erases a held NVMe drive by each method that it
    advertises, reads everything back, and rehearses restoring its layout. It prints
    what works, the settings for that model, and a profile without serial numbers for
    bug reports.
upgrade:
  - |
    Reinstall an editable installation to get ``device qualify``. Earlier releases
    cannot read a ledger while a drive in it has a qualification, so release such
    drives before a downgrade.
