apiVersion: dataplane.openstack.org/v1beta1
kind: OpenStackDataPlaneDeployment
metadata:
  generateName: nova-pcicare-
spec:
  nodeSets: [openstack-edpm]
  servicesOverride: [nova-pcicare]
