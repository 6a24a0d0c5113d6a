# The deployments, for a lab with its own Prefect server and work pool. See docs/running.md.
name: surgtwin

definitions:
  common: &common
    entrypoint: surgtwin.flows.flow.pipeline
    work_pool:
      name: "{{ $SURGTWIN_WORK_POOL }}"
      job_variables:
        env: {DO_NOT_TRACK: "1"}
    # surgtwin is installed where the worker runs, so there is no code to fetch.
    pull:
      - prefect.deployments.steps.set_working_directory:
          directory: /

deployments:
  - <<: *common
    name: extract-dt
    description: "Extract the digital twin: masks and depth."
    parameters:
      study: "{{ $SURGTWIN_STUDY }}"
      to: [masks, depth]

  - <<: *common
    name: process-new
    description: Bring whatever is new or changed up to date.
    parameters:
      study: "{{ $SURGTWIN_STUDY }}"
      scheduled: true
    schedules:
      - cron: "*/10 * * * *"

  - <<: *common
    name: explain
    description: Recognise the phases and explain them.
    parameters:
      study: "{{ $SURGTWIN_STUDY }}"
      to: [explanation]
