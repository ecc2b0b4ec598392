nova_tag: "{{ openstack_tag }}-pcicare"
# Libvirt's image has no nova in it, and need not restart.
nova_libvirt_tag: "{{ openstack_tag }}"
