spec:
  nodeTemplate:
    ansible:
      ansibleVars:
        # The example cleaner does not read the ledger, and would erase held drives.
        edpm_nova_enable_nvme_cleaner: false
        # For the rule that keeps the host from activating tenants' volumes.
        edpm_nova_extra_bind_mounts:
          - {src: /etc/udev/rules.d, dest: /etc/udev/rules.d, options: rw}
