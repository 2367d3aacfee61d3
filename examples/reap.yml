# For .github/workflows/ of the repository that holds the project folder. The state backend must be a shared one.
name: Reap expired GPU machines
on:
  schedule:
    - cron: "*/10 * * * *"
  workflow_dispatch:
concurrency: gpuladder-reap
permissions:
  contents: read
jobs:
  reap:
    runs-on: ubuntu-latest
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v4
      # With no command, this only installs the CLI.
      - uses: pulumi/actions@v6
      - run: pipx install "$GPULADDER_SOURCE"
        env:
          # Where your copy of gpuladder is, as git+https://...
          GPULADDER_SOURCE: ${{ vars.GPULADDER_SOURCE }}
      - run: gpuladder reap
        env:
          PULUMI_BACKEND_URL: ${{ vars.PULUMI_BACKEND_URL }}
          PULUMI_CONFIG_PASSPHRASE: ${{ secrets.PULUMI_CONFIG_PASSPHRASE }}
          RUNPOD_API_KEY: ${{ secrets.RUNPOD_API_KEY }}
          RUNPOD_TEAM_ID: ${{ secrets.RUNPOD_TEAM_ID }}
          GOOGLE_CREDENTIALS: ${{ secrets.GOOGLE_CREDENTIALS }}
          VAST_API_KEY: ${{ secrets.VAST_API_KEY }}
          # For machines on AWS, with `awsProfile: environment`. A state backend on S3 reads these too.
          AWS_ACCESS_KEY_ID: ${{ secrets.AWS_ACCESS_KEY_ID }}
          AWS_SECRET_ACCESS_KEY: ${{ secrets.AWS_SECRET_ACCESS_KEY }}
          # Only for `repoAuth: deploy-key`. The workflow's own token may not revoke keys.
          GH_TOKEN: ${{ secrets.DEPLOY_KEY_ADMIN_TOKEN }}
