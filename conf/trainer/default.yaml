max_steps: null  # run exactly this many; null: the method's default
max_epochs: null  # the same in epochs; max_steps wins
accelerator: auto  # cpu, gpu, or auto for the GPU when there is one
devices: 1
checkpoint_seconds: null  # null: every 20 s, and less often for a large model
