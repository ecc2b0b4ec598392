spec:
  customContainerImages:
    novaAPIImage: registry.example.org/nova-api:pcicare
    novaComputeImage: registry.example.org/nova-compute:pcicare
    novaConductorImage: registry.example.org/nova-conductor:pcicare
    novaSchedulerImage: registry.example.org/nova-scheduler:pcicare
