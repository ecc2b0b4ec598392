spec:
  nodeTemplate:
    ansible:
      ansibleVars:
        # The example cleaner does not read the ledger, and would erase held drives.
        edpm_nova_enable_nvme_cleaner: false
