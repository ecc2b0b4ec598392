groups:
  - name: nova-pcicare
    rules:
      - alert: PciCareDeviceQuarantined
        expr: nova_pcicare_devices{state="quarantined"} > 0
        labels: {severity: warning}
        annotations:
          summary: "A device on {{ $labels.instance }} is quarantined"
          action: nova-pcicare device list --state quarantined
      - alert: PciCareDeviceStaysDirty
        # Longer than the default erase_delay after an evacuation.
        expr: nova_pcicare_oldest_dirty_age_seconds > 25 * 3600
        labels: {severity: warning}
        annotations:
          summary: "A device on {{ $labels.instance }} has been dirty for over a day"
          action: nova-pcicare device list --state dirty
      - alert: PciCareUnreservedFromOutside
        expr: increase(nova_pcicare_outside_unreserves_total[1h]) > 0
        labels: {severity: warning}
        annotations:
          summary: "Something unreserves unclean devices of {{ $labels.instance }}"
          action: Stop the old clean-up agent or script
      - alert: PciCareLedgerUnusable
        expr: nova_pcicare_ledger_usable == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} hands out and cleans no devices"
          action: nova-pcicare device list
      - alert: PciCareStalled
        expr: time() - nova_pcicare_last_pass_timestamp_seconds > 600
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Nothing has seen to the devices of {{ $labels.instance }} for 15 minutes"
          action: Check nova-compute and placement
