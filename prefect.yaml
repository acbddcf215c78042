# The one list of podgate's deployments. `podgate up` deploys it, and so does `prefect deploy --all`.
name: podgate

build:
  - podgate.blocks.publish.publish_step:  # Makes the pools, and saves podgate.yaml and its keys as blocks.
      id: fleet

pull: []  # The flows come from the installed package.

definitions:
  usual: &usual
    work_pool: {name: control}
    parameters: {fleet: "{{ fleet.name }}"}

deployments:
  - <<: *usual
    name: 1-train  # `train` again, under a name that puts it first in the UI, which lists ten to a page.
    entrypoint: podgate.flows.train.train

  - <<: *usual
    name: audit
    entrypoint: podgate.flows.audit.audit
    schedules: [{interval: 3600}]

  - <<: *usual
    name: train
    entrypoint: podgate.flows.train.train

  - <<: *usual
    name: eval
    entrypoint: podgate.flows.eval.eval

  - <<: *usual
    name: promote
    entrypoint: podgate.flows.promote.promote

  - <<: *usual
    name: rollback
    entrypoint: podgate.flows.rollback.rollback

  - <<: *usual
    name: sync
    entrypoint: podgate.flows.sync.sync

  - <<: *usual
    name: convert
    entrypoint: podgate.flows.convert.convert

  - <<: *usual
    name: publish
    entrypoint: podgate.flows.publish.publish

  - <<: *usual
    name: rent
    entrypoint: podgate.flows.rent.rent

  - <<: *usual
    name: release
    entrypoint: podgate.flows.release.release

  - <<: *usual
    name: retire
    entrypoint: podgate.flows.retire.retire

  - <<: *usual
    name: clean
    entrypoint: podgate.flows.clean.clean

  - <<: *usual
    name: restore
    entrypoint: podgate.flows.restore.restore

  - <<: *usual
    name: upload
    entrypoint: podgate.flows.upload.upload

  - <<: *usual
    name: verify
    entrypoint: podgate.flows.verify.verify

  - <<: *usual
    name: recheck
    entrypoint: podgate.flows.recheck.recheck
    schedules: [{interval: 604800}]

  - <<: *usual
    name: backup
    entrypoint: podgate.flows.backup.backup
    schedules: [{interval: 86400}]

  - <<: *usual
    name: check
    entrypoint: podgate.flows.check.check

  - <<: *usual
    name: export
    entrypoint: podgate.flows.export.export

  - <<: *usual
    name: resume
    entrypoint: podgate.flows.resume.resume

  - <<: *usual
    name: reconcile
    entrypoint: podgate.flows.reconcile.reconcile
    schedules: [{interval: 180}]
