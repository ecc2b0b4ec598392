"""The private nova names that the Ironic driver relies on."""

_DRIVER = "nova.virt.ironic.driver:IronicDriver"
_MANAGER = "nova.compute.manager:ComputeManager"

NOVA_NAMES = (
    "nova.compute.resource_tracker:COMPUTE_RESOURCE_SEMAPHORE",
    "nova.compute.resource_tracker:ResourceTracker._update_to_placement",
    "nova.scheduler.client.report:SchedulerReportClient.invalidate_resource_provider",
    "nova.scheduler.utils:claim_resources",
    "nova.scheduler.utils:fill_provider_mapping",
    "nova.virt.ironic.driver:_UNPROVISION_STATES",
    f"{_MANAGER}._do_build_and_run_instance",
    f"{_MANAGER}._set_instance_obj_error_state",
    f"{_MANAGER}._update_available_resource_for_node",
    f"{_MANAGER}.pre_start_hook",
    f"{_DRIVER}._cleanup_deploy",
    f"{_DRIVER}._node_from_cache",
    f"{_DRIVER}._plug_vif",
    f"{_DRIVER}._wait_for_active",
    f"{_DRIVER}.ironic_connection",
)

#: Attributes that exist only on live objects, as paths from the driver.
DRIVER_ATTRIBUTES = (
    "hash_ring",
    "node_cache",
    "virtapi._compute.compute_task_api.build_instances",
    "virtapi._compute.query_client.select_destinations",
    "virtapi._compute.rt.compute_nodes",
    "virtapi._compute.rt.reportclient",
)
