# Your pods, and the policy that they are held to. Relative paths start at this file's folder.

pods:
  here: {local: true}  # This machine. Once there is another pod, it takes work only when it is named.
  # Add yours with: podgate pods add pod1 "ssh root@203.0.113.7 -p 40122 -i ~/.ssh/id_ed25519"
  # pod1:
  #   host: 203.0.113.7
  #   port: 40122
  #   identity_file: ~/.ssh/id_ed25519
  #   workspace: /workspace
  #   venv: /workspace/lab/.venv  # The one venv that jobs may run in. Without it, podgate builds its own.
  #   gpus: 4

# providers:  # For `podgate rent`, and recipes with `resources.rent`. `podgate doctor` tries them for free.
#   runpod: {}  # It takes your RUNPOD_API_KEY. There are also vast and lambda.
# budget: {per_hour: 20, per_month: 2000}

policy:
  min_free_gb: 2
  # stale: [/workspace/old-project]  # Folders whose venv nothing may use any more.

archives:  # Where `retire` and `upload` put files.
  shelf: {folder: archive, pod: here}
  # hub: {repo: my-lab/archive, prefix: legacy}  # Private. It takes your HF_TOKEN.
  # bucket: {s3: "s3://my-lab/archive"}  # It takes your AWS keys. For another service, add `endpoint`.

# backup: bucket  # Copy the ledger there every day.
