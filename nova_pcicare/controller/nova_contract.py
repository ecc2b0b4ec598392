"""The private nova names that the controller hooks rely on."""

LOAD_REQUEST_SPEC = "nova.objects.request_spec:RequestSpec._from_db_object"
DUMP_REQUEST_SPEC = "nova.objects.request_spec:RequestSpec._get_update_primitives"
SCHEDULE = "nova.conductor.manager:ComputeTaskManager._schedule_instances"

NOVA_NAMES = (LOAD_REQUEST_SPEC, DUMP_REQUEST_SPEC, SCHEDULE)
