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
      - alert: PciCareDeviceWaits
        expr: nova_pcicare_oldest_wait_seconds > 15 * 60
        labels: {severity: warning}
        annotations:
          summary: "A device on {{ $labels.instance }} has waited for 15 minutes, and not for a delay"
          action: nova-pcicare device list
      - alert: PciCareLongClean
        # An overwrite of 8 TB at 1 GB/s, read back, takes under five hours.
        expr: nova_pcicare_longest_clean_seconds > 6 * 3600
        labels: {severity: warning}
        annotations:
          summary: "A clean on {{ $labels.instance }} has run for six hours"
          action: nova-pcicare device list --state cleaning
      - alert: PciCarePauseForgotten
        expr: nova_pcicare_paused == 1
        for: 4h
        labels: {severity: warning}
        annotations:
          summary: "Erasing has been paused on {{ $labels.instance }} for four hours"
          action: nova-pcicare resume
      - alert: PciCareDriveDeparted
        expr: nova_pcicare_departed_drives > 0
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: "{{ $value }} drive(s) have left {{ $labels.instance }} with data on them"
          action: nova-pcicare device list --state departed
      - alert: PciCareMetricsAbsent
        # A host that is gone for good stops alerting after a day.
        expr: >-
          absent(nova_pcicare_ledger_usable)
          or max_over_time(nova_pcicare_ledger_usable[1d]) unless nova_pcicare_ledger_usable
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "There are no metrics of nova-pcicare from {{ or $labels.instance \"any host\" }}"
          action: Check node-exporter and [pcicare] metrics_file
      - alert: PciCareHostFault
        expr: nova_pcicare_host_fault_devices > 0
        # Devices are retried at least once a minute, so a passing fault clears first.
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "A host fault ({{ $labels.cause }}) on {{ $labels.instance }} blocks {{ $value }} device(s)"
          action: Find the cause under "Host faults" in docs/operate/troubleshooting.md
      - alert: PciCareWrongDrive
        expr: nova_pcicare_wrong_drive_slots > 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "{{ $value }} slot(s) on {{ $labels.instance }} have a missing, wrong or unconfirmed drive"
          action: nova-pcicare device list
      - alert: PciCareUnreservedFromOutside
        expr: increase(nova_pcicare_outside_unreserves_total[1h]) > 0
        labels: {severity: warning}
        annotations:
          summary: "Something unreserves devices on {{ $labels.instance }} that are not clean"
          action: Stop the old clean-up agent or script
      - alert: PciCareLedgerUnusable
        expr: nova_pcicare_ledger_usable == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "The ledger on {{ $labels.instance }} is unusable, so no device is assigned or cleaned"
          action: nova-pcicare device list
      - alert: PciCareStalled
        expr: time() - nova_pcicare_last_pass_timestamp_seconds > 600
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "nova-compute has not checked the devices on {{ $labels.instance }} for 15 minutes"
          action: Check nova-compute and placement
      - alert: PciCarePoolStorageLost
        expr: nova_pcicare_pool_storage_present == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} has lost the storage of pool {{ $labels.pool }}, and takes no server"
          action: Check its mount
      - alert: PciCarePoolProblem
        expr: nova_pcicare_pool_problems > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} reports a problem with its disk pool"
          action: nova-pcicare pool show
