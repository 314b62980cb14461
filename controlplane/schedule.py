"""Every background task, and how often it runs, in seconds."""

from gateway import schedule

# `serve` gives each lane a thread, so that a slow task delays only those of its own lane.
LANES: dict[str, dict[str, float]] = {
    "journal": schedule.SCHEDULE,
    "usage": {
        "controlplane.usage.tasks.roll_up": 2.0,
        "controlplane.usage.tasks.backfill_rollups": 2.0,
        "controlplane.usage.tasks.prune_rollups": 600.0,
    },
    "webhooks": {"controlplane.webhooks.tasks.deliver_webhooks": 1.0},
    "webhook-log": {"controlplane.webhooks.tasks.prune_deliveries": 600.0},
    "deletion": {
        "controlplane.deletion.tasks.erase_deleted_tenants": 5.0,
        "controlplane.deletion.tasks.erase_late_rows": 600.0,
    },
    "archives": {
        "controlplane.archives.tasks.build_archives": 1.0,
        "controlplane.archives.tasks.clear_archives": 5.0,
    },
}
SCHEDULE = {task: seconds for lane in LANES.values() for task, seconds in lane.items()}
TASK_MODULES = sorted({task.rpartition(".")[0] for task in SCHEDULE})
