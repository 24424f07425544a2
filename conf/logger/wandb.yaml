_target_: oneclass.reporting.tracking.WandbTracker
project: null  # null: WANDB_PROJECT, else oneclass
mode: null  # online, offline or disabled; null: as WANDB_MODE or `wandb offline` says, else online
group: null  # null: WANDB_RUN_GROUP, else the sweep's own
upload_images: false  # send reconstructions of your own images too, not only of public ones
timeout: 10  # seconds to wait for the server before going offline
