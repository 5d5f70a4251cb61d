# Deployments for a team's own Prefect server. The workers need rlcore installed, MLFLOW_TRACKING_URI set, and your
# environment as an installed package or at the path that its runs recorded. From this folder:
#
#   prefect work-pool create rlcore-cpu --type process
#   prefect work-pool create rlcore-gpu --type process
#   prefect --no-prompt deploy --all
#   prefect worker start --pool rlcore-cpu      # on each machine; rlcore-gpu where there is a GPU
name: rlcore
build: null
push: null
pull: []  # The flows are installed, so no code is fetched.

deployments:
  - name: cpu
    entrypoint: flows.train.train
    work_pool: &cpu
      name: rlcore-cpu
      job_variables: {env: {CUDA_VISIBLE_DEVICES: "", PREFECT_LOGGING_EXTRA_LOGGERS: "rlcore,flows"}}

  - name: gpu
    entrypoint: flows.train.train
    parameters: {overrides: [training.device=gpu]}
    work_pool: &gpu
      name: rlcore-gpu
      job_variables: {env: {PREFECT_LOGGING_EXTRA_LOGGERS: "rlcore,flows"}}

  - {name: cpu, entrypoint: flows.train.resume, work_pool: *cpu}
  - {name: gpu, entrypoint: flows.train.resume, work_pool: *gpu}
  - {name: cpu, entrypoint: flows.monitor.monitor, work_pool: *cpu}
  - {name: cpu, entrypoint: flows.compare.compare, work_pool: *cpu}
  - {name: cpu, entrypoint: flows.tune.tune, work_pool: *cpu}
  - {name: gpu, entrypoint: flows.tune.tune, work_pool: *gpu}
  - {name: gpu, entrypoint: flows.retrain.retrain, work_pool: *gpu}

  # To retrain on a GPU when an event comes, move the trigger to the deployment above.
  - name: cpu
    entrypoint: flows.retrain.retrain
    work_pool: *cpu
    triggers:
      - name: retrain on an event, on a CPU
        expect: [rlcore.retrain]
        match: {prefect.resource.id: "rlcore.model.*"}
        for_each: [prefect.resource.id]
        parameters:
          name: "{{ event.resource.id[13:] }}"
          steps:
            __prefect_kind: json
            value: {__prefect_kind: jinja, template: "{{ event.payload.get('steps', none) | tojson }}"}
          overrides:
            __prefect_kind: json
            value: {__prefect_kind: jinja, template: "{{ event.payload.get('overrides', []) | tojson }}"}
          from_scratch:
            __prefect_kind: json
            value: {__prefect_kind: jinja, template: "{{ event.payload.get('from_scratch', false) | tojson }}"}
          reason:
            __prefect_kind: json
            value: {__prefect_kind: jinja, template: "{{ event.payload.get('reason', 'an event') | tojson }}"}
          after_decision:
            __prefect_kind: json
            value: {__prefect_kind: jinja, template: "{{ event.payload.get('after_decision', none) | tojson }}"}

  # Resumes runs that have crashed, and ends those whose machine has gone silent.
  - name: cpu
    entrypoint: flows.recovery.recover
    work_pool: *cpu
    concurrency_limit: {limit: 1, collision_strategy: CANCEL_NEW}
    schedules: [{interval: 120}]
