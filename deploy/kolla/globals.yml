nova_tag: "{{ openstack_tag }}-pcicare"
# Libvirt's image has no nova in it, and need not restart.
nova_libvirt_tag: "{{ openstack_tag }}"
# For the rule that keeps the host from activating tenants' volumes.
nova_compute_extra_volumes:
  - /etc/udev/rules.d:/etc/udev/rules.d
