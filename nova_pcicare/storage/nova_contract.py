"""The private nova names that the shared-storage hooks rely on."""

_TRACKER = "nova.compute.resource_tracker:ResourceTracker"
_CLIENT = "nova.scheduler.client.report:SchedulerReportClient"
_MANAGER = "nova.compute.manager:ComputeManager"

NOVA_NAMES = (
    "nova.compute.resource_tracker:COMPUTE_RESOURCE_SEMAPHORE",
    "nova.compute.provider_tree:ProviderTree.roots",
    f"{_TRACKER}._update_usage_from_instances",
    f"{_TRACKER}.finish_evacuation",
    f"{_TRACKER}.instance_claim",
    f"{_TRACKER}.rebuild_claim",
    f"{_TRACKER}.resize_claim",
    f"{_CLIENT}._set_up_and_do_reshape",
    f"{_CLIENT}.get_allocations_for_provider_tree",
    f"{_CLIENT}.get_provider_tree_and_ensure_root",
    f"{_CLIENT}.invalidate_resource_provider",
    f"{_CLIENT}.remove_provider_tree_from_instance_allocation",
    f"{_MANAGER}._delete_allocation_after_move",
    f"{_MANAGER}._revert_allocation",
)

#: Attributes that exist only on live objects, as paths from the driver.
DRIVER_ATTRIBUTES = (
    "_get_disk_size_reserved_for_image_cache",
    "virtapi._compute.rt.compute_nodes",
    "virtapi._compute.rt.is_bfv",
    "virtapi._compute.rt.reportclient._provider_tree",
)

# The controller hooks check these as they are installed.
GET_CANDIDATES = f"{_CLIENT}.get_allocation_candidates"
REMOVE_HOST = f"{_CLIENT}.remove_provider_tree_from_instance_allocation"
CLAIM = f"{_CLIENT}.claim_resources"
PUT = f"{_CLIENT}.put"
POST = f"{_CLIENT}.post"
DELETE = f"{_CLIENT}.delete"
FORCED_CLAIM = "nova.scheduler.utils:claim_resources_on_destination"
SCHEDULE_RESIZE = "nova.conductor.tasks.migrate:MigrationTask._schedule"
FIND_LIVE_DESTINATION = (
    "nova.conductor.tasks.live_migrate:LiveMigrationTask._find_destination"
)

MANAGE = "nova.cmd.manage"
_PLACEMENT_COMMANDS = f"{MANAGE}:PlacementCommands"
HEAL_ALLOCATION = f"{_PLACEMENT_COMMANDS}._heal_missing_alloc"
AUDIT_CONSUMERS = f"{_PLACEMENT_COMMANDS}._get_instances_and_current_migrations"
AUDIT_DELETE = f"{_PLACEMENT_COMMANDS}._delete_allocations_from_consumer"
